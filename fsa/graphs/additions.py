"""Adding a few states and arcs to a large graph, in the time of one copy."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fsa.core.fsa import Fsa, PerArc, assemble
from fsa.core.structure import Structure
from ragged import RaggedTensor
from ragged.indexes import check_size, gather, splits_from_sizes
from ragged.shape import shape_of


def with_arcs(
    graph: Fsa, num_new_states: int, sources: Tensor, dests: Tensor, originals: Tensor, given: Mapping[str, PerArc]
) -> Fsa:
    """A copy of one automaton on the CPU, in which each state's new arcs follow its old ones.

    New states are numbered from the old final state, and a destination of -1 is the new one. Labels and
    attributes are those of the `originals` (0 or empty for -1), except for those `given`.
    """
    structure, old_final = graph._structure, graph._structure.num_states - 1
    check_size(graph.num_arcs + len(sources), "arcs")
    sources, order = sources.sort(stable=True)
    order = order.int()
    originals = gather(originals, order)
    places = gather(structure.arc_splits, sources.clamp(max=old_final) + 1)  # [new arc] the old arc that it precedes

    def merged(name: str, old: Any) -> Any:
        new = _rows(given[name], order) if name in given else _rows(old, originals)
        return _inserted(old, places, new)

    sizes = torch.cat([structure.arc_splits.diff(), sources.new_zeros(num_new_states)])
    sizes.index_add_(0, sources, torch.ones_like(sources))
    labels, final = merged("labels", graph.labels), old_final + num_new_states
    all_dests = _inserted(structure.dests, places, gather(dests, order)).masked_fill_(labels == -1, final)
    per_arc = {name: merged(name, value) for name, value in graph.named_tensor_attr()}
    others = dict(graph.named_non_tensor_attr())
    return assemble(Structure.of(None, splits_from_sizes(sizes)[0], all_dests), labels, per_arc, others)


def _rows(values: Any, indexes: Tensor) -> Any:
    return gather(values, indexes) if isinstance(values, Tensor) else values.index(indexes, 0)[0]


def _inserted(old: Any, places: Tensor, new: Any) -> Any:
    if isinstance(old, Tensor):
        return torch.from_numpy(np.insert(old.numpy(force=True), places.numpy(), new.numpy(force=True), axis=0))
    splits, sizes = old.shape.row_splits(1), new.shape.row_splits(1).diff()
    values = _inserted(old.values, gather(splits, places).repeat_interleave(sizes), new.values)
    return RaggedTensor(shape_of([splits_from_sizes(_inserted(splits.diff(), places, sizes))[0]], len(values)), values)
