"""Running sums and products within rows."""

from typing import Any

import torch
from torch import Tensor

from ragged.indexes import needs_grad
from ragged.launch import C_NAMES, launch, teams_for
from ragged.ops.columns import by_column, from_columns, widened


def scan(op: str, splits: Tensor, values: Tensor, exclusive: bool = False, backwards: bool = False) -> Tensor:
    """`op` is "Plus" or "Times". Accumulates in 64 bits; not differentiable."""
    if backwards:
        return scan(op, len(values) - splits.flip(0), values.flip(0), exclusive).flip(0)
    splits, flat = by_column(splits, widened(values))
    flat, device = flat.contiguous(), flat.device
    kernel, tiles = f"ScanRows<{C_NAMES[flat.dtype]}, {op}>", teams_for(splits.numel() - 1 + flat.numel(), device)
    out = torch.empty_like(flat)
    arguments = {"splits": splits, "values": flat, "identity": op == "Times", "exclusive": exclusive, "out": out}
    carries = torch.empty(2 * tiles, dtype=torch.int64, device=device) if tiles > 1 else None
    if carries is not None:
        launch(kernel, device, tiles, carries=carries, totalling=1, **arguments)
    launch(kernel, device, tiles, carries=carries, totalling=0, **arguments)
    out = from_columns(out, values)
    return out.to(values.dtype) if values.is_floating_point() else out


class _CumSum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, splits: Tensor, exclusive: bool, backwards: bool) -> Tensor:
        ctx.options = splits, exclusive, not backwards
        return scan("Plus", splits, values, exclusive, backwards)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None, None]:
        return _CumSum.apply(grad, *ctx.options), None, None, None


def cumsum_rows(splits: Tensor, values: Tensor, exclusive: bool) -> Tensor:
    if values.is_complex():
        return torch.complex(cumsum_rows(splits, values.real, exclusive), cumsum_rows(splits, values.imag, exclusive))
    return (
        _CumSum.apply(values, splits, exclusive, False)
        if needs_grad(values)
        else scan("Plus", splits, values, exclusive)
    )
