"""Telling which arcs have the same attributes."""

import torch
from torch import Tensor

from fsa.core.fsa import Fsa
from ragged import RaggedTensor
from ragged.indexes import gather, true_positions
from ragged.ops.unique import rank_elements, rank_rows
from ragged.shape import layers_of


def carried_arcs(fsa: Fsa) -> Tensor:
    """[arc] -> the first arc with the same attributes, or -1 if it has nothing to carry."""
    attributes = dict(fsa.named_tensor_attr(include_scores=False))
    carries = torch.zeros(fsa.num_arcs, dtype=torch.bool, device=fsa.device)
    for name, value in attributes.items():
        if isinstance(value, RaggedTensor):
            carries |= value.shape.row_splits(1).diff() > 0
        else:
            nothing = 0 if value.is_floating_point() else fsa.get_filler(name)
            carries |= (value != nothing).reshape(fsa.num_arcs, value.shape[1:].numel()).any(1)
    arcs = true_positions(carries)
    kinds = (gather(fsa.labels, arcs) == -1).long()  # A final arc's -1 is not carried as another's would be.
    for value in attributes.values():
        kinds = (kinds * len(arcs) + _kinds_of(value[arcs])).unique(return_inverse=True)[1]
    firsts = torch.full_like(arcs, fsa.num_arcs).scatter_reduce_(0, kinds, arcs, "amin")
    carried = torch.full_like(fsa.labels, -1)
    carried[arcs] = firsts[kinds]
    return carried


def _kinds_of(value: Tensor | RaggedTensor) -> Tensor:
    """Numbers below len(value) that are equal only where the entries are."""
    if isinstance(value, Tensor):
        return rank_elements(value.detach())
    kinds = rank_elements(value.values.detach())
    for splits in reversed(layers_of(value.shape)):
        kinds = rank_rows(splits, kinds)
    return kinds
