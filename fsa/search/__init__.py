"""Frames against a graph: exact and beam searches, at once or in chunks."""
