"""Hands k2's lattices to our side. The paths that `random_paths` draws change with any arc of a lattice, so methods
that sample can give equal words only from equal lattices."""

from __future__ import annotations

from collections.abc import Callable

import torch
from icefall_graphs import load
from places import WORK, is_under_k2

import k2


def k2s_lattice(name: str, make: Callable[[], k2.Fsa]) -> k2.Fsa:
    """What `make` returns under k2, whose side of a stage runs first."""
    path = WORK / "k2" / "lattices" / f"{name}.pt"
    if not is_under_k2():
        return load(path)
    path.parent.mkdir(exist_ok=True)
    lattice = make()
    torch.save(lattice.as_dict(), path)
    return lattice
