"""Attention where most rows are short: one kernel for those, and on a CPU a call of torch's for each of the rest."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ragged.autograd import first_order_only
from ragged.indexes import materialized
from ragged.launch import C_NAMES, kernel_enum, launch, teams_for

Limit = kernel_enum("AttentionLimit")


def suits(query: Tensor, key: Tensor, value: Tensor, keys: np.ndarray) -> bool:
    features, num_long = query.size(2), int((keys > Limit.MOST_KEYS).sum())
    return (
        query.dtype in (torch.float32, torch.float64)
        and query.shape[1:] == key.shape[1:] == value.shape[1:]
        and query.numel() > 0
        and features <= Limit.MOST_FEATURES
        and features % Limit.FEATURE_MULTIPLE == 0
        and num_long <= (0 if query.is_cuda else len(keys) // 2)
    )


def _launch(ctx: Any, query: Tensor, **arrays: Tensor | None) -> None:
    (_, heads, features), device, splits = query.shape, query.device, ctx.splits
    teams = min((len(splits[0]) - 1) * heads, teams_for(4 * query.numel(), device))
    numbers = {"heads": heads, "features": features, "is_causal": ctx.is_causal, "scale": ctx.scale}
    kernel = f"ShortAttention<{C_NAMES[query.dtype]}>"
    launch(kernel, device, teams, query_splits=splits[0], key_splits=splits[1], query=query, **arrays, **numbers)


def _row(values: Tensor, steps: slice) -> Tensor:
    """A view of one row as torch takes it, [1][head][step][feature]."""
    return values[None, steps].transpose(1, 2)


class _Attend(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, query: Tensor, key: Tensor, value: Tensor, *options: Any) -> Tensor:
        ctx.splits, ctx.long_rows, ctx.is_causal, ctx.scale = options
        out, sums = torch.empty_like(query), []
        _launch(ctx, query, key=key, value=value, grad_out=None, out=out, grad_key=None, grad_value=None)
        for queries, keys in ctx.long_rows:
            found, logsumexp = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(
                _row(query, queries), _row(key, keys), _row(value, keys), 0.0, ctx.is_causal, scale=ctx.scale
            )
            _row(out, queries).copy_(found)
            sums.append(logsumexp)
        ctx.save_for_backward(query, key, value, out, *sums)
        return out

    @staticmethod
    @first_order_only("scaled_dot_product_attention")
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (query, key, value, out, *sums), grad = ctx.saved_tensors, materialized(grad)
        grads = torch.empty_like(query), torch.zeros_like(key), torch.zeros_like(value)
        _launch(ctx, query, key=key, value=value, grad_out=grad, out=grads[0], grad_key=grads[1], grad_value=grads[2])
        for (queries, keys), logsumexp in zip(ctx.long_rows, sums):
            rows = map(_row, (grad, query, key, value, out), (queries, queries, keys, keys, queries))
            found = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward(
                *rows, logsumexp, 0.0, ctx.is_causal, scale=ctx.scale
            )
            for whole, steps, part in zip(grads, (queries, keys, keys), found):
                _row(whole, steps).copy_(part)
        return *grads, None, None, None, None


def attend_short(
    operands: tuple[Tensor, ...],
    splits: tuple[Tensor, Tensor],
    lengths: tuple[np.ndarray, np.ndarray],
    is_causal: bool,
    scale: float | None,
) -> Tensor:
    """`operands` are the query, key and value, and `splits` and `lengths` those of the queries and the keys."""
    long = np.flatnonzero((lengths[1] > Limit.MOST_KEYS) & (lengths[0] > 0))
    spans = [map(slice, (each.cumsum() - each)[long].tolist(), each.cumsum()[long].tolist()) for each in lengths]
    scale = operands[0].size(2) ** -0.5 if scale is None else scale
    return _Attend.apply(*map(materialized, operands), splits, list(zip(*spans)), is_causal, scale)
