"""Softmax within rows."""

import math
from typing import Any

import torch
from torch import Tensor

from ragged.launch import C_NAMES, launch, teams_for
from ragged.operators import operator
from ragged.ops.columns import KERNEL_DTYPES, as_real, widened
from ragged.ops.reduce import reduce_rows, spread, sum_rows


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    _, ctx.splits, ctx.logs = inputs
    ctx.save_for_backward(output)


def _backward(ctx: Any, grad: Tensor) -> Tensor:
    (out,) = ctx.saved_tensors
    shares = out.exp() if ctx.logs else out
    # The gradient of the logs. What has no probability passes none on.
    grad = grad.masked_fill(out == -math.inf, 0) if ctx.logs else grad.masked_fill(out == 0, 0) * out
    return grad - shares * spread(sum_rows(ctx.splits, grad), ctx.splits, out.size(0))


@operator(
    "softmax_rows(Tensor values, Tensor splits, bool logs) -> Tensor",
    lambda values, *_: values.new_empty(values.shape),
    _save,
    _backward,
)
def _softmax(values: Tensor, splits: Tensor, logs: bool) -> Tensor:
    values = widened(values)
    out = torch.empty_like(values)
    launch(
        f"Softmax<{C_NAMES[values.dtype]}>",
        values.device,
        teams_for(splits.numel() - 1 + values.numel(), values.device),
        splits=splits,
        values=values,
        width=values.shape[1:].numel(),
        tops=reduce_rows("Largest", splits, values),
        log_sums=reduce_rows("ShiftedLogSum", splits, values, -math.inf),
        logs=logs,
        out=out,
    )
    return out


def softmax_rows(splits: Tensor, values: Tensor, logs: bool) -> Tensor:
    values = as_real(values)
    out = _softmax(values if values.dtype in KERNEL_DTYPES else widened(values), splits, logs)
    return out if out.dtype is values.dtype else out.to(values.dtype)
