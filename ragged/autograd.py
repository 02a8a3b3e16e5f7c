"""For backward passes that autograd cannot differentiate."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def savable(tensor: Tensor) -> Tensor:
    """Autograd refuses to save a tensor that was made in inference mode, as a frozen network's output may be."""
    return tensor.clone() if tensor.is_inference() else tensor


class _Refusal(torch.autograd.Function):
    """Passes `grad` on, and raises if anything is differentiated through it."""

    generate_vmap_rule = True

    @staticmethod
    def forward(name: str, grad: Tensor, *depends_on: Tensor) -> Tensor:
        return grad.clone()

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.operation = inputs[0]

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> None:
        raise RuntimeError(f"{ctx.operation} has no second derivative; detach its gradient to treat that as a constant")


def refusal(name: str, *depends_on: Tensor) -> Tensor:
    """An empty tensor. A gradient that goes through it to any of `depends_on` is an error that names `name`."""
    return _Refusal.apply(name, depends_on[0].new_empty(0).detach(), *depends_on)


class _Unpacked:
    """A context whose saved tensors can be read twice, which checkpointing does not allow."""

    def __init__(self, ctx: Any) -> None:
        self._ctx, self.saved_tensors = ctx, ctx.saved_tensors

    def __getattr__(self, name: str) -> Any:
        return getattr(self._ctx, name)


def first_order_only(name: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Decorates the `backward` of the operation `name`, so that asking for its second derivative is an error.

    Torch's `once_differentiable` gives zero instead, unless the incoming gradient itself needs one. The forward pass
    must save a result, if only an empty one, or else every input that can need a gradient: autograd visits only what
    leads to those.
    """

    def decorate(backward: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(backward)
        def guarded(ctx: Any, *incoming: Tensor | None) -> Any:
            if not torch.is_grad_enabled():
                return backward(ctx, *incoming)
            ctx = _Unpacked(ctx)
            with torch.no_grad():
                grads = backward(ctx, *incoming)
            depends_on = [each for each in (*ctx.saved_tensors, *incoming) if each is not None and each.requires_grad]
            listed = grads if isinstance(grads, tuple) else (grads,)
            return tuple(None if grad is None else _Refusal.apply(name, grad, *depends_on) for grad in listed)

        return guarded

    return decorate
