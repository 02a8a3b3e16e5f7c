"""Dropping and reordering states."""

from torch import Tensor

from fsa.core.structure import Structure
from ragged.indexes import empty_ints, gather, inverse, splits_from_ids, splits_from_sizes
from ragged.launch import launch, teams_for


def breadth_first(structure: Structure) -> tuple[Structure, Tensor]:
    """The structure with its states in breadth-first order, and its arc map.

    The final state stays last. The start must reach every other state.
    """
    device = structure.device
    states = {
        name: empty_ints(structure.num_states, device)
        for name in ("first_entering", "first_leaving", "new_numbers", "old_states")
    }
    dests, arc_map = empty_ints(structure.num_arcs, device), empty_ints(structure.num_arcs, device)
    launch("BreadthFirst", device, structure.num_fsas, **structure.graphs, **states, arc_map=arc_map, new_dests=dests)
    arc_splits, _ = splits_from_sizes(gather(structure.arc_splits.diff(), states["old_states"]))
    return structure.like(structure.state_splits, arc_splits, dests), arc_map


def renumber(structure: Structure, old_states: Tensor) -> tuple[Structure, Tensor]:
    """The structure made of `old_states`, in that order, and its arc map.

    The states are numbered across the batch, and each automaton's must stay together.
    """
    device = structure.device
    fsas = gather(structure.fsa_of_states(), old_states)
    state_splits = splits_from_ids(fsas, structure.num_fsas)
    # A dropped state's number stays negative.
    new_numbers = inverse(old_states, structure.num_states) - gather(state_splits, structure.fsa_of_states())
    teams = teams_for(len(old_states) + structure.num_arcs, device)
    arguments = {
        "arc_splits": structure.arc_splits,
        "dests": structure.dests,
        "old_states": old_states,
        "old_starts": gather(structure.state_splits, fsas),
        "new_numbers": new_numbers,
    }
    counts = empty_ints(len(old_states), device)
    launch("Renumber", device, teams, **arguments, filling=0, slots=counts, new_dests=None, arc_map=None)
    arc_splits, num_arcs = splits_from_sizes(counts)
    dests, arc_map = empty_ints(num_arcs, device), empty_ints(num_arcs, device)
    launch("Renumber", device, teams, **arguments, filling=1, slots=arc_splits, new_dests=dests, arc_map=arc_map)
    return structure.like(state_splits, arc_splits, dests), arc_map
