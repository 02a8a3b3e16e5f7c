"""Graphs for training, and small builders."""
