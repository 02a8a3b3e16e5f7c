"""Reductions of flat values within rows, with one derived backward each."""

import math
from typing import Any

import torch
from torch import Tensor

from ragged.indexes import empty_ints, gather, ranges
from ragged.launch import C_NAMES, launch, teams_for


def _widened(values: Tensor) -> Tensor:
    """The values in a dtype that the kernels have."""
    if values.is_complex():
        raise TypeError(f"this operation needs real values, not {values.dtype}")
    if values.dtype.itemsize < 4:
        values = values.float() if values.is_floating_point() else values.int()
    return values.detach().contiguous()


def _reduce(
    reduction: str, splits: Tensor, values: Tensor, dtype: torch.dtype, identity: float, pivots: Tensor | None = None
) -> Tensor:
    device, num_rows = values.device, len(splits) - 1
    kernel = f"ReduceRows<{C_NAMES[values.dtype]}, {C_NAMES[dtype]}, {reduction}>"
    tiles = teams_for(num_rows + len(values), device)
    out = torch.empty(num_rows, dtype=dtype, device=device)
    arguments = {
        "splits": splits,
        "values": values,
        "pivots": pivots,
        "identity": torch.full((1,), identity, dtype=dtype, device=device),
        "out": out,
        "partials": torch.empty(tiles, dtype=dtype, device=device),
        "partial_rows": empty_ints(tiles, device),
    }
    launch(kernel, device, tiles, folding=0, **arguments)
    if tiles > 1:
        launch(kernel, device, teams_for(tiles, device), folding=1, **arguments)
    return out


def _bound(dtype: torch.dtype, largest: bool) -> float:
    """The identity of a maximum or a minimum."""
    if dtype.is_floating_point:
        return -math.inf if largest else math.inf
    return torch.iinfo(dtype).min if largest else torch.iinfo(dtype).max


def _extreme(splits: Tensor, values: Tensor, largest: bool) -> Tensor:
    return _reduce("Largest" if largest else "Smallest", splits, values, values.dtype, _bound(values.dtype, largest))


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, splits: Tensor) -> Tensor:
        ctx.splits, ctx.numel = splits, len(values)
        wide = torch.float64 if values.is_floating_point() else torch.int64
        return _reduce("Sum", splits, _widened(values), wide, 0).to(values.dtype)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return gather(grad, ranges(ctx.splits, ctx.numel, None, 0)), None


class _LogSumExp(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, splits: Tensor, initial: float) -> Tensor:
        wide = _widened(values)
        pivots = _extreme(splits, wide, largest=True).clamp_(min=initial).nan_to_num_(0, 0, 0)
        sums = _reduce("SumExp", splits, wide, torch.float64, 0, pivots)
        if initial != -math.inf:
            sums += (initial - pivots).exp()
        totals = sums.log_().add_(pivots).to(values.dtype)
        ctx.splits = splits
        ctx.save_for_backward(values, totals)
        return totals

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        values, totals = ctx.saved_tensors
        rows = ranges(ctx.splits, len(values), None, 0)
        totals = totals.masked_fill(totals == -math.inf, 0)  # So that a row of -inf gets zeros.
        return gather(grad, rows) * (values - gather(totals, rows)).exp(), None, None


def sum_rows(splits: Tensor, values: Tensor) -> Tensor:
    """Sums are taken in 64 bits, and returned in the dtype of the values."""
    return _Sum.apply(values, splits)


def logsumexp_rows(splits: Tensor, values: Tensor, initial: float) -> Tensor:
    if not values.is_floating_point():
        raise TypeError(f"logsumexp needs floating-point values, not {values.dtype}")
    return _LogSumExp.apply(values, splits, initial)


def locate_extremes(splits: Tensor, values: Tensor, largest: bool) -> Tensor:
    """The position of each row's largest or smallest value: the last of a tie, and -1 for an empty row."""
    wide = _widened(values)
    return _reduce("LastEqual", splits, wide, torch.int32, -1, _extreme(splits, wide, largest))


def finite_bound(dtype: torch.dtype, largest: bool) -> float:
    """What the maximum or minimum of an empty row is."""
    if dtype == torch.bool:
        return not largest
    limits = torch.finfo(dtype) if dtype.is_floating_point else torch.iinfo(dtype)
    return limits.min if largest else limits.max


def extreme_rows(splits: Tensor, values: Tensor, largest: bool, initial: float | None) -> Tensor:
    empty = finite_bound(values.dtype, largest) if initial is None else initial
    extremes = gather(values, locate_extremes(splits, values, largest), empty)
    if initial is None:
        return extremes
    return extremes.clamp(min=initial) if largest else extremes.clamp(max=initial)
