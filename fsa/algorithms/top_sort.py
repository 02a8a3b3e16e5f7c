"""Renumbering states so that arcs lead forward."""

import torch

from fsa.algorithms.connect import accessible
from fsa.algorithms.levels import levels_of
from fsa.algorithms.renumber import renumber
from fsa.core.attributes import from_arc_map
from fsa.core.fsa import Fsa
from ragged.indexes import MAX_ELEMENTS, gather
from ragged.launch import eager
from ragged.ops.sort import sort_keys_


@eager
def top_sort(fsa: Fsa) -> Fsa:
    """`fsa` with its states numbered so that no arc leads to a lower one.

    A cycle, other than a self-loop, is a ValueError. The start must stay first, so where other states lead into it,
    those that it cannot reach are dropped.
    """
    structure = fsa._structure
    keys = levels_of(structure, "top_sort", allow_self_loops=True).level_of.clone()
    nonempty = structure.state_splits.diff() > 0
    finals = structure.state_splits[1:][nonempty] - 1
    start_is_entered = gather(keys, gather(structure.state_splits, structure.fsa_of_states())) > 0
    keys[finals] = MAX_ELEMENTS
    old_states = sort_keys_(structure.state_splits, keys)
    if start_is_entered.any():
        keep = torch.logical_or(accessible(structure), ~start_is_entered)
        keep[finals] = True
        old_states = old_states[gather(keep, old_states)]
    return from_arc_map(fsa, *renumber(structure, old_states))
