"""Running sums and products within rows."""

from typing import Any

import torch
from torch import Tensor

from ragged.launch import C_NAMES, launch, teams_for
from ragged.operators import operator
from ragged.ops.columns import by_column, empty_totals, from_columns, widened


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
    return out.to(values.dtype) if out.dtype is not values.dtype and values.is_floating_point() else out


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    _, splits, exclusive, backwards = inputs
    ctx.options = splits, exclusive, not backwards


def _backward(ctx: Any, grad: Tensor) -> Tensor:
    return _cumsum(grad, *ctx.options)


@operator(
    "cumsum_rows(Tensor values, Tensor splits, bool exclusive, bool backwards) -> Tensor",
    lambda values, *_: empty_totals(values, values.size(0)),
    _save,
    _backward,
)
def _cumsum(values: Tensor, splits: Tensor, exclusive: bool, backwards: bool) -> Tensor:
    return scan("Plus", splits, values, exclusive, backwards)


def cumsum_rows(splits: Tensor, values: Tensor, exclusive: bool) -> Tensor:
    if values.is_complex():
        return torch.complex(cumsum_rows(splits, values.real, exclusive), cumsum_rows(splits, values.imag, exclusive))
    return _cumsum(values, splits, exclusive, False)
