"""Reductions within rows, with one derived backward each. Sums and products accumulate in 64 bits."""

import math
from functools import cache
from typing import Any

import torch
from torch import Tensor

from ragged.autograd import first_order_only
from ragged.indexes import checked_filler, empty_rows, gather, needs_grad, ranges
from ragged.launch import C_NAMES, launch, teams_for
from ragged.ops.columns import as_real, per_element, widened
from ragged.ops.scan import scan

_EDGE_WORDS = 6  # The size of an `Edge` of cuda/ragged/reduce.h, in int64.
_LEAST_TILE = 64  # Elements and rows. Smaller tiles of very wide values would leave too much to fold.


def _launch(name: str, splits: Tensor, values: Tensor, initial: float, out: Any, positions: Any = None) -> None:
    device, work = values.device, splits.numel() - 1 + values.size(0)
    width = 1 if values.ndim == 1 else values.shape[1:].numel()
    tiles = teams_for(work * width, device)
    if width > 1:
        tiles = min(tiles, -(-work // _LEAST_TILE))
    kernel, is_real = f"ReduceRows<{C_NAMES[values.dtype]}, {name}>", values.is_floating_point()
    arguments = {
        "splits": splits,
        "values": values,
        "width": width,
        "initial_real": initial if is_real else 0,
        "initial_whole": 0 if is_real or not initial else checked_filler(initial, values.dtype),
        "out": out,
        "positions": positions,
        "edges": torch.empty(tiles * width * _EDGE_WORDS, dtype=torch.int64, device=device) if tiles > 1 else None,
    }
    launch(kernel, device, tiles, folding=0, **arguments)
    if tiles > 1:
        launch(kernel, device, teams_for(tiles * width, device), folding=1, **arguments)


def reduce_rows(name: str, splits: Tensor, values: Tensor, initial: float = 0) -> Tensor:
    """Floats keep their dtype; integers narrower than 32 bits, and bools, give int64."""
    wide = widened(values)
    out = empty_rows(wide, splits.numel() - 1)
    _launch(name, splits, wide, initial, out)
    return out.to(values.dtype) if wide is not values and values.is_floating_point() else out


class _Spread(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, per_row: Tensor, splits: Tensor, row_ids: Tensor) -> Tensor:
        ctx.splits = splits
        return gather(per_row.detach(), row_ids)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return sum_rows(ctx.splits, grad), None, None


def spread(per_row: Tensor, splits: Tensor, count: int) -> Tensor:
    """Each row's value for every one of its `count` elements in all: the adjoint of a sum."""
    row_ids = ranges(splits, count, None, 0)
    return _Spread.apply(per_row, splits, row_ids) if needs_grad(per_row) else gather(per_row, row_ids)


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, splits: Tensor, name: str, initial: float) -> Tensor:
        ctx.splits, ctx.count, ctx.name = splits, len(values), name
        return reduce_rows(name, splits, values, initial)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None, None]:
        if ctx.name == "Mean":
            grad = (widened(grad) / per_element(ctx.splits.diff().clamp(min=1), grad)).to(grad.dtype)
        return spread(grad, ctx.splits, ctx.count), None, None, None


class _Prod(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, splits: Tensor) -> Tensor:
        ctx.splits = splits
        ctx.save_for_backward(values)
        return reduce_rows("Prod", splits, values, 1)

    @staticmethod
    @first_order_only("prod")
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        # The product of the others, from both ends: dividing would fail on zeros and infinities.
        values = ctx.saved_tensors[0].double()
        others = scan("Times", ctx.splits, values, True) * scan("Times", ctx.splits, values, True, backwards=True)
        grad = spread(grad, ctx.splits, len(values))
        return (grad * others).masked_fill_(grad == 0, 0).to(grad.dtype), None


class _LogSumExp(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, splits: Tensor, initial: float) -> Tensor:
        totals = reduce_rows("LogSumExp", splits, values, initial)
        ctx.splits = splits
        ctx.save_for_backward(values, totals)
        return totals

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        values, totals = ctx.saved_tensors
        shares = (values - spread(totals.masked_fill(totals == -math.inf, 0), ctx.splits, len(values))).exp()
        return (spread(grad, ctx.splits, len(values)) * shares).masked_fill(values == -math.inf, 0), None, None


def sum_rows(splits: Tensor, values: Tensor, initial: float = 0, name: str = "Sum") -> Tensor:
    if values.is_complex():
        return torch.complex(sum_rows(splits, values.real, 0, name), sum_rows(splits, values.imag, 0, name)) + initial
    return (
        _Sum.apply(values, splits, name, initial) if needs_grad(values) else reduce_rows(name, splits, values, initial)
    )


def mean_rows(splits: Tensor, values: Tensor) -> Tensor:
    return sum_rows(splits, as_real(values), name="Mean")


def prod_rows(splits: Tensor, values: Tensor) -> Tensor:
    return _Prod.apply(values, splits) if needs_grad(values) else reduce_rows("Prod", splits, values, 1)


def logsumexp_rows(splits: Tensor, values: Tensor, initial: float = -math.inf) -> Tensor:
    values = as_real(values)
    if needs_grad(values):
        return _LogSumExp.apply(widened(values), splits, initial).to(values.dtype)
    return reduce_rows("LogSumExp", splits, values, initial)


@cache
def finite_bound(dtype: torch.dtype, largest: bool) -> float:
    """What the maximum or the minimum of an empty row is."""
    if dtype is torch.bool:
        return not largest
    limits = torch.finfo(dtype) if dtype.is_floating_point or dtype.is_complex else torch.iinfo(dtype)
    return limits.min if largest else limits.max


def _extreme(values: Tensor, largest: bool, initial: float | None) -> tuple[str, float]:
    name = "Largest" if largest else "Smallest"
    return (
        (name, finite_bound(values.dtype, largest))
        if initial is None
        else (f"Bounded{name}", checked_filler(initial, values.dtype))
    )


def locate_extremes(splits: Tensor, values: Tensor, largest: bool, initial: float | None) -> Tensor:
    """The position of each row's extreme: the last of a tie, and -1 where the row is empty or `initial` beats it."""
    wide, positions = widened(values), empty_rows(values, splits.numel() - 1, torch.int32)
    name, initial = _extreme(values, largest, initial)
    _launch(name, splits, wide, initial, None, positions)
    return positions


def extreme_rows(splits: Tensor, values: Tensor, largest: bool, initial: float | None) -> Tensor:
    name, fallback = _extreme(values, largest, initial)
    if not needs_grad(values):
        extremes = reduce_rows(name, splits, values, fallback)
        return extremes if extremes.dtype is values.dtype else extremes.to(values.dtype)
    positions = locate_extremes(splits, values, largest, initial)
    if values.ndim == 1:
        return gather(values, positions, fallback)
    if len(values) == 0:
        return gather(values, splits[1:] - 1, fallback)  # Every row is empty, and so picks -1.
    return values.gather(0, positions.clamp(min=0).long()).masked_fill(positions < 0, fallback)
