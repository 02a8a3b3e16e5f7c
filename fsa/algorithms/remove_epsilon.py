"""Epsilon removal."""

from torch import Tensor

from fsa.algorithms.connect import connect
from fsa.algorithms.distances import log_sums
from fsa.algorithms.host import built_from_host, from_host, rows_from_host, to_host
from fsa.algorithms.self_loops import add_epsilon_self_loops, with_self_loops
from fsa.core import properties
from fsa.core.attributes import Origin, carry
from fsa.core.budget import arc_budget
from fsa.core.fsa import Fsa
from fsa.core.structure import Structure
from ragged import RaggedTensor, _native
from ragged.indexes import count_up, gather
from ragged.launch import eager


def _without_epsilons(
    fsa: Fsa, max_arcs: int | None, log_semiring: bool = False
) -> tuple[Structure, Tensor, Origin, dict[str, Tensor]]:
    """The structure, labels and origin of the result, and in the log semiring its scores."""
    if fsa.properties & properties.EPSILON_FREE:
        arc_map = RaggedTensor(count_up(fsa.num_arcs, fsa.device)[:, None])
        return fsa._structure, fsa.labels.clone(), Origin(fsa, arc_map), {}
    is_lattice = bool(fsa.properties & properties.TOPSORTED_AND_ACYCLIC)
    fsa = connect(fsa)
    batch = to_host(fsa._structure, fsa.labels, fsa.scores)
    built, rows, num_nodes, closures = _native.remove_epsilon(batch, not is_lattice, log_semiring, arc_budget(max_arcs))
    given = {}
    if log_semiring:
        sources, dests, arcs, origins, node_of, arc_of = (from_host(array, fsa.device) for array in closures)
        message = "remove_epsilon: the sum over a cycle of epsilons does not converge"
        sums = log_sums(num_nodes, sources, dests, gather(fsa.scores, arcs), origins, lambda _: message)
        given["scores"] = (gather(sums, node_of) + gather(fsa.scores, arc_of)).to(fsa.scores.dtype)
    structure, labels = built_from_host(built, fsa._structure.batched, fsa.device)
    return structure, labels, Origin(fsa, rows_from_host(rows, fsa.device)), given


@eager
def remove_epsilon(fsa: Fsa, *, log_semiring: bool = False, max_arcs: int | None = None) -> Fsa:
    """`fsa` with no label 0, in which every label sequence keeps its best score. Runs on the CPU.

    Each new arc stands for a path of old ones: float attributes are summed along it, and integer ones turn ragged. With
    `log_semiring`, sequences keep their log-sums, and the other attributes follow the best path of epsilons. A cycle of
    epsilons with no best path, or no finite sum, is a ValueError. A result past `max_arcs`, by default what fits
    comfortably in memory, is a RuntimeError.
    """
    structure, labels, origin, given = _without_epsilons(fsa, max_arcs, bool(log_semiring))
    result = carry(structure, labels, origin, given=given)
    if isinstance(getattr(fsa, "aux_labels", None), RaggedTensor):
        result.aux_labels = result.aux_labels.remove_values_eq(0)
    return result


@eager
def remove_epsilon_and_add_self_loops(fsa: Fsa, remove_filler: bool = True, *, max_arcs: int | None = None) -> Fsa:
    """`remove_epsilon` and then `add_epsilon_self_loops`; an `fsa` with no epsilons only gets the loops.

    Without `remove_filler`, attributes that turn ragged keep their fillers and the final -1. `max_arcs` is as for
    `remove_epsilon`.
    """
    if fsa.properties & properties.EPSILON_FREE:
        return add_epsilon_self_loops(fsa)
    structure, labels, origin, _ = _without_epsilons(fsa, max_arcs)
    structure, labels, arc_map = with_self_loops(structure, labels)
    assert isinstance(origin.arc_map, RaggedTensor)
    return carry(structure, labels, Origin(origin.fsa, origin.arc_map[arc_map], keep_fillers=not remove_filler))
