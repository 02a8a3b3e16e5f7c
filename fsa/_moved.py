"""Modules of earlier releases that guides taught or that pickles name, and where their contents are now."""

import importlib
import sys

MOVED = {
    "fsa.algorithms.streaming": "fsa.search.stream",
}


def keep_old_paths() -> None:
    """Make each old path import its module, and reach it as an attribute of its package."""
    for old, new in MOVED.items():
        package, _, name = old.rpartition(".")
        sys.modules[old] = importlib.import_module(new)
        setattr(sys.modules[package], name, sys.modules[old])
