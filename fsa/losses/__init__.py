"""Differentiable losses."""
