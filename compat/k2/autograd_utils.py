"""Attaching scores that are already computed to the autograd graph."""

from typing import Any

import torch
from torch import Tensor

from fsa import Fsa, RaggedTensor, index_select, ragged


class _Phantom(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, receiver: Tensor) -> Tensor:
        return values.clone()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor]:
        return None, grad


def phantom_set_scores_to(fsa: Fsa, scores_value: Tensor) -> None:
    """Leave the values of `fsa.scores` as they are, and send their gradient to `scores_value`."""
    if scores_value.shape != fsa.scores.shape:
        raise ValueError(f"there are {fsa.num_arcs} arcs, but scores of the shape {list(scores_value.shape)}")
    fsa.scores = _Phantom.apply(fsa.scores.detach(), scores_value)


def phantom_index_select_scores(fsa: Fsa, scores_value: Tensor, arc_map: Tensor) -> None:
    phantom_set_scores_to(fsa, index_select(scores_value, arc_map))


def phantom_index_and_sum_scores(fsa: Fsa, scores_value: Tensor, arc_map: RaggedTensor) -> None:
    phantom_set_scores_to(fsa, ragged.index_and_sum(scores_value, arc_map))
