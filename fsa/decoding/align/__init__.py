"""Forced alignment: when each word and token of a known transcript was said."""

from fsa.decoding.align.alignment import Alignment, align

__all__ = ["Alignment", "align"]
