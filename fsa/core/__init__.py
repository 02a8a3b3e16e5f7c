"""Automata, their attributes, dense scores and symbol tables."""
