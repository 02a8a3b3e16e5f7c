"""Conversions between ragged tensors and other layouts."""
