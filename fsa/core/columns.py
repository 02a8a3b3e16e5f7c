"""Making an automaton from columns of arcs."""

import torch
from torch import Tensor

from fsa.core.attributes import from_arc_map
from fsa.core.fsa import Fsa, PerArc, assemble
from fsa.core.structure import Structure
from ragged.indexes import gather, splits_from_ids


def from_columns(num_states: int, sources: Tensor, dests: Tensor, labels: Tensor, per_arc: dict[str, PerArc]) -> Fsa:
    """One automaton from valid arcs in any order. Those of one state keep theirs; scores default to 0."""
    sources, dests, labels = (column.int().contiguous() for column in (sources, dests, labels))
    if "scores" not in per_arc:
        per_arc = {"scores": torch.zeros(len(labels), dtype=torch.float32, device=labels.device), **per_arc}
    if not (sources[1:] < sources[:-1]).any():
        return assemble(Structure.of(None, splits_from_ids(sources, num_states), dests), labels, per_arc, {})
    sources, order = sources.sort(stable=True)
    structure = Structure.of(None, splits_from_ids(sources, num_states), gather(dests, order.int()))
    return from_arc_map(assemble(structure, labels, per_arc, {}), structure, order.int())
