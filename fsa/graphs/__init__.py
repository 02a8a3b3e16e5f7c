"""Builders of graphs: topologies, language models and lexicons."""
