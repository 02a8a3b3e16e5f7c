"""Dropping and reordering states."""

from torch import Tensor

from fsa.core.structure import Structure
from ragged.indexes import empty_ints, gather, inverse, splits_from_ids, splits_from_sizes
from ragged.launch import launch, teams_for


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
