"""Weighted determinization in the tropical semiring."""

import enum

import torch
from torch import Tensor

from fsa.algorithms.connect import connect
from fsa.algorithms.host import built_from_host, from_host, rows_from_host, to_host
from fsa.core import properties
from fsa.core.attributes import Origin, carry
from fsa.core.entry import algorithm
from fsa.core.fsa import Fsa
from ragged import RaggedTensor, _native
from ragged.indexes import gather, true_positions
from ragged.ops.unique import rank_elements, rank_rows
from ragged.shape import layers_of


class DeterminizeWeightPushingType(enum.IntEnum):
    """How much of the scores of the arcs that it merges a new arc takes: their maximum, or for kLog their log-sum."""

    kTropicalWeightPushing = 0
    kLogWeightPushing = 1
    kNoWeightPushing = 2


@algorithm
def determinize(
    fsa: Fsa, weight_pushing_type: DeterminizeWeightPushingType = DeterminizeWeightPushingType.kNoWeightPushing
) -> Fsa:
    """An automaton with one path for each label sequence, whose score and attributes are those of the best.

    Label 0 counts as an ordinary symbol. Integer attributes turn ragged, and stand on the first arc
    at which the best path is certain. A sorted, deterministic input is returned itself. Where cycles
    leave no deterministic equivalent, this raises a RuntimeError. Runs on the CPU.
    """
    if fsa.requires_grad and torch.is_grad_enabled():
        raise ValueError("determinize is not differentiable; detach() the input")
    push_log_sums = DeterminizeWeightPushingType(weight_pushing_type) == DeterminizeWeightPushingType.kLogWeightPushing
    if fsa.properties & properties.ARC_SORTED_AND_DETERMINISTIC:
        return fsa
    fsa = connect(fsa)  # Dead cycles could keep the construction from ending.
    batch = to_host(fsa._structure, fsa.labels, fsa.scores)
    built, scores, arc_map = _native.determinize(batch, _carried_arcs(fsa).numpy(force=True), push_log_sums)
    return carry(
        *built_from_host(built, fsa._structure.batched, fsa.device),
        Origin(fsa, rows_from_host(arc_map, fsa.device)),
        given={"scores": from_host(scores, fsa.device).to(fsa.scores.dtype)},
    )


def _carried_arcs(fsa: Fsa) -> Tensor:
    """[arc] -> the first arc with the same attributes, or -1 if it has nothing to carry.

    Paths with equal attributes then share output states, even where their arcs differ.
    """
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
