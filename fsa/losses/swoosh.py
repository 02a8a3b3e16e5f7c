"""Zipformer's activations, each in one pass. They return float32, or float64 for float64 input."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from fsa.losses.formats import FORMATS, check_floats, result_dtype
from ragged.autograd import first_order_only
from ragged.indexes import materialized, needs_grad
from ragged.launch import eager, launch, teams_for


class _Curve(NamedTuple):
    shift: float
    offset: float


_LEFT, _RIGHT = _Curve(4.0, 0.035), _Curve(1.0, 0.313261687)


def _activate(x: Tensor, curve: _Curve, slopes: Tensor | None = None, codes: Tensor | None = None) -> Tensor:
    outputs = x.new_empty(x.shape, dtype=result_dtype(x))
    launch(
        f"Swoosh<{FORMATS[x.dtype]}>",
        x.device,
        teams_for(x.numel(), x.device),
        inputs=materialized(x),
        shift=curve.shift,
        offset=curve.offset,
        outputs=outputs,
        slopes=slopes,
        codes=codes,
    )
    return outputs


def _with_slopes(x: Tensor, curve: _Curve) -> tuple[Tensor, Tensor]:
    check_floats(x, "x")
    slopes = x.new_empty(x.shape, dtype=result_dtype(x))
    return _activate(x, curve, slopes=slopes), slopes


class _Swoosh(torch.autograd.Function):
    """Keeps the derivative rather than the input: in 16 bits, to within 1e-5, or exactly for float64."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, curve: _Curve) -> tuple[Tensor, Tensor]:
        if x.dtype is torch.float64:
            outputs, kept = _with_slopes(x, curve)
        else:
            kept = x.new_empty(x.shape, dtype=torch.int16)
            outputs = _activate(x, curve, codes=kept)
        ctx.dtype = x.dtype
        tether = outputs.new_empty(0)  # For `first_order_only`.
        ctx.save_for_backward(kept, tether)
        return outputs, tether

    @staticmethod
    @first_order_only("swoosh")
    def backward(ctx: Any, grad: Tensor, _: Tensor) -> tuple[Tensor, None]:
        kept, _ = ctx.saved_tensors
        if ctx.dtype is torch.float64:
            return grad * kept, None
        out = torch.empty_like(kept, dtype=ctx.dtype)
        kernel, teams = f"SwooshGradient<{FORMATS[ctx.dtype]}>", teams_for(out.numel(), out.device)
        launch(kernel, out.device, teams, codes=kept, outputs_grad=materialized(grad), inputs_grad=out)
        return out, None


def _swoosh(x: Tensor, curve: _Curve, dropout_prob: float = 0.0) -> Tensor:
    check_floats(x, "x")
    if not 0 <= dropout_prob <= 1:
        raise ValueError(f"dropout_prob must be between 0 and 1, not {dropout_prob}")
    outputs = _Swoosh.apply(x, curve)[0] if needs_grad(x) else _activate(x, curve)
    return torch.nn.functional.dropout(outputs, dropout_prob) if dropout_prob and x.requires_grad else outputs


@eager
def swoosh_l(x: Tensor, dropout_prob: float = 0.0) -> Tensor:
    """Zipformer's activation softplus(x - 4) - 0.08 x - 0.035, of each element of `x`.

    Dropout of `dropout_prob` follows only if `x` requires a gradient.
    """
    return _swoosh(x, _LEFT, dropout_prob)


@eager
def swoosh_r(x: Tensor, dropout_prob: float = 0.0) -> Tensor:
    """Zipformer's activation softplus(x - 1) - 0.08 x - 0.313261687, of each element of `x`.

    Dropout of `dropout_prob` follows only if `x` requires a gradient.
    """
    return _swoosh(x, _RIGHT, dropout_prob)


@eager
def swoosh_l_forward(x: Tensor) -> Tensor:
    """`swoosh_l` of `x`, without dropout."""
    return _swoosh(x, _LEFT)


@eager
def swoosh_r_forward(x: Tensor) -> Tensor:
    """`swoosh_r` of `x`, without dropout."""
    return _swoosh(x, _RIGHT)


@eager
def swoosh_l_forward_and_deriv(x: Tensor) -> tuple[Tensor, Tensor]:
    """`swoosh_l` of `x` and its derivative, outside autograd: for use in a backward pass of your own."""
    return _with_slopes(x, _LEFT)


@eager
def swoosh_r_forward_and_deriv(x: Tensor) -> tuple[Tensor, Tensor]:
    """`swoosh_r` of `x` and its derivative, outside autograd: for use in a backward pass of your own."""
    return _with_slopes(x, _RIGHT)
