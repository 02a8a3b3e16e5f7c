"""Softmax within rows."""

import math
from typing import Any

import torch
from torch import Tensor

from ragged.indexes import needs_grad
from ragged.launch import C_NAMES, launch, teams_for
from ragged.ops.columns import as_real, widened
from ragged.ops.reduce import reduce_rows, spread, sum_rows


def _softmax(splits: Tensor, values: Tensor, logs: bool) -> Tensor:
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


class _Softmax(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, splits: Tensor, logs: bool) -> Tensor:
        out = _softmax(splits, values, logs)
        ctx.splits, ctx.logs = splits, logs
        ctx.save_for_backward(out)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        (out,) = ctx.saved_tensors
        shares = out.exp() if ctx.logs else out
        # The gradient of the logs. What has no probability passes none on.
        grad = grad.masked_fill(out == -math.inf, 0) if ctx.logs else grad.masked_fill(out == 0, 0) * out
        return grad - shares * spread(sum_rows(ctx.splits, grad), ctx.splits, len(out)), None, None


def softmax_rows(splits: Tensor, values: Tensor, logs: bool) -> Tensor:
    values = as_real(values)
    wide = widened(values)
    out = _Softmax.apply(wide, splits, logs) if needs_grad(wide) else _softmax(splits, wide, logs)
    return out if out.dtype is values.dtype else out.to(values.dtype)
