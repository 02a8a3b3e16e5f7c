"""File formats and pictures."""
