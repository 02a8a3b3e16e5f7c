"""Gathering through a map that takes no element twice."""

from typing import Any

from torch import Tensor

from ragged.indexes import empty_rows, gather
from ragged.operators import operator


def _save_maps(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[1:])


def _move_back(ctx: Any, grad: Tensor) -> Tensor:
    return move(grad, *ctx.saved_tensors[::-1])


@operator(
    "move(Tensor values, Tensor sources, Tensor places) -> Tensor",
    lambda values, sources, _: empty_rows(values, sources.size(0)),
    _save_maps,
    _move_back,
)
def move(values: Tensor, sources: Tensor, places: Tensor) -> Tensor:
    """`gather(values, sources)`, where `places` is the inverse map, so that the gradient is a gather too."""
    return gather(values.detach(), sources)
