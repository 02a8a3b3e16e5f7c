"""Removing the states that lie on no path."""

from torch import Tensor

from fsa.algorithms.entering import group_entering
from fsa.algorithms.renumber import renumber
from fsa.core.attributes import from_arc_map
from fsa.core.fsa import Fsa
from fsa.core.structure import Structure
from ragged.indexes import empty_ints, true_positions, zero_ints
from ragged.launch import eager, launch


def _reached(structure: Structure, graphs: dict[str, Tensor], from_final: bool) -> Tensor:
    device = structure.device
    queue, reached = empty_ints(structure.num_states, device), zero_ints(structure.num_states, device)
    launch("Reach", device, structure.num_fsas, graphs=graphs, from_final=from_final, queue=queue, reached=reached)
    return reached


def accessible(structure: Structure) -> Tensor:
    """[state] 1 if a path from the start leads to it, and otherwise 0."""
    return _reached(structure, structure.graphs, from_final=False)


def useful_states(structure: Structure) -> Tensor:
    """[state] whether it lies on a path from the start to the final state."""
    return (accessible(structure) & _reached(structure, group_entering(structure)[0], from_final=True)).bool()


@eager
def connect(fsa: Fsa) -> Fsa:
    """`fsa` with only the states on a path from the start to the final state, in their order. O(states + arcs).

    An automaton with no such path becomes empty, and a connected input is returned itself.
    """
    useful = fsa._structure.derived(useful_states)
    if useful.all():
        return fsa
    return from_arc_map(fsa, *renumber(fsa._structure, true_positions(useful)))
