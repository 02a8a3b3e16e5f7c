"""From lattices to words."""
