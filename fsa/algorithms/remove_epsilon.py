"""Epsilon removal in the tropical semiring."""

from fsa.algorithms.connect import connect
from fsa.algorithms.host import built_from_host, rows_from_host, to_host
from fsa.core import properties
from fsa.core.attributes import Origin, carry
from fsa.core.entry import algorithm
from fsa.core.fsa import Fsa
from ragged import RaggedTensor, _native
from ragged.indexes import count_up


@algorithm
def remove_epsilon(fsa: Fsa) -> Fsa:
    """An automaton with no label 0, in which every label sequence keeps its best score. Runs on the CPU.

    Each new arc stands for a path of old ones: float attributes are summed along it, and integer ones
    turn ragged. A cycle of epsilons with a positive score is a ValueError.
    """
    if fsa.properties & properties.EPSILON_FREE:
        structure, labels = fsa._structure, fsa.labels.clone()
        arc_map = RaggedTensor(count_up(fsa.num_arcs, fsa.device)[:, None])
    else:
        fsa = connect(fsa)
        built, rows = _native.remove_epsilon(to_host(fsa._structure, fsa.labels, fsa.scores))
        structure, labels = built_from_host(built, fsa._structure.batched, fsa.device)
        arc_map = rows_from_host(rows, fsa.device)
    result = carry(structure, labels, Origin(fsa, arc_map))
    if isinstance(getattr(fsa, "aux_labels", None), RaggedTensor):
        result.aux_labels = result.aux_labels.remove_values_eq(0)
    return result
