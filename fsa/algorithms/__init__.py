"""Algorithms on automata, one to a file."""
