"""Gathering through a map that takes no element twice."""

from typing import Any

import torch
from torch import Tensor

from ragged.indexes import gather, needs_grad


class _Move(torch.autograd.Function):
    @staticmethod
    def forward(values: Tensor, sources: Tensor, places: Tensor) -> Tensor:
        return gather(values, sources)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        ctx.sources, ctx.places = inputs[1:]

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return move(grad, ctx.places, ctx.sources), None, None


def move(values: Tensor, sources: Tensor, places: Tensor) -> Tensor:
    """`gather(values, sources)`, where `places` is the inverse map, so that the gradient is a gather too."""
    if needs_grad(values) and not torch.compiler.is_compiling():
        return _Move.apply(values, sources, places)
    return gather(values, sources)
