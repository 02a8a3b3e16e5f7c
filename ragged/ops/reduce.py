"""Reductions within rows, with one derived backward each. Sums and products accumulate in 64 bits."""

import math
from typing import Any

import torch
from torch import Tensor

from ragged.autograd import first_order_only
from ragged.indexes import checked_filler, empty_rows, gather, ranges
from ragged.launch import C_NAMES, launch, teams_for
from ragged.operators import is_traced, may_need_grad, operator
from ragged.ops.columns import KERNEL_DTYPES, as_real, empty_totals, per_element, widened
from ragged.ops.scan import scan

_EDGE_WORDS = 6  # The size of an `Edge` of cuda/ragged/reduce.h, in int64.
_EDGE_COST = 8  # What folding one counts as, in elements. On a GPU each worker then has one.
_LEAST_TILE = 64  # Elements and rows. Smaller tiles of very wide values would leave too much to fold.


def _launch(name: str, splits: Tensor, values: Tensor, initial: float, out: Any, positions: Any = None) -> None:
    device, work = values.device, splits.numel() - 1 + values.shape[0]
    width = 1 if values.ndim == 1 else values.shape[1:].numel()
    tiles = teams_for(work * width, device)
    if width > 1:
        tiles = min(tiles, -(-work // _LEAST_TILE))
    kernel, is_real = f"ReduceRows<{C_NAMES[values.dtype]}, {name}>", values.is_floating_point()
    real, whole = (initial, 0) if is_real else (0, checked_filler(initial, values.dtype) if initial else 0)
    edges = torch.empty(tiles * width * _EDGE_WORDS, dtype=torch.int64, device=device) if tiles > 1 else None
    for folding in (0, 1) if tiles > 1 else (0,):
        launch(
            kernel,
            device,
            teams_for(tiles * width * _EDGE_COST, device) if folding else tiles,
            splits=splits,
            values=values,
            width=width,
            initial_real=real,
            initial_whole=whole,
            out=out,
            positions=positions,
            edges=edges,
            folding=folding,
        )


def reduce_rows(name: str, splits: Tensor, values: Tensor, initial: float = 0) -> Tensor:
    """Floats keep their dtype; integers narrower than 32 bits, and bools, give int64."""
    wide = widened(values)
    out = empty_rows(wide, splits.numel() - 1)
    _launch(name, splits, wide, initial, out)
    return out.to(values.dtype) if wide is not values and values.is_floating_point() else out


def _empty_reduced(values: Tensor, splits: Tensor, *_: Any) -> Tensor:
    return empty_totals(values, splits.numel() - 1)


def _save_splits(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    """Not by `save_for_backward`, which refuses a shape that was made in inference mode."""
    ctx.count, ctx.splits, ctx.options = inputs[0].shape[0], inputs[1], inputs[2:]


def _save_all(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.splits = inputs[1]
    ctx.save_for_backward(inputs[0], output)


def _save_values(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.splits = inputs[1]
    ctx.save_for_backward(inputs[0])


@operator(
    "spread(Tensor per_row, Tensor splits, SymInt count) -> Tensor",
    lambda per_row, _, count: empty_rows(per_row, count),
    _save_splits,
    lambda ctx, grad: sum_rows(ctx.splits, grad),
)
def spread(per_row: Tensor, splits: Tensor, count: int) -> Tensor:
    """Each row's value for every one of its `count` elements in all: the adjoint of a sum."""
    return gather(per_row, ranges(splits, count, None, 0))


def _sum_backward(ctx: Any, grad: Tensor) -> Tensor:
    if ctx.options[0] == "Mean":
        grad = (widened(grad) / per_element(ctx.splits.diff().clamp(min=1), grad)).to(grad.dtype)
    return spread(grad, ctx.splits, ctx.count)


@operator(
    "sum_rows(Tensor values, Tensor splits, str name, Scalar initial) -> Tensor",
    _empty_reduced,
    _save_splits,
    _sum_backward,
)
def _sum(values: Tensor, splits: Tensor, name: str, initial: float) -> Tensor:
    return reduce_rows(name, splits, values, initial)


@operator("other_factors(Tensor values, Tensor splits) -> Tensor", lambda values, _: values.new_empty(values.shape))
def _other_factors(values: Tensor, splits: Tensor) -> Tensor:
    """The product of the rest of each element's row, from both ends: dividing would fail on zeros and infinities."""
    return (scan("Times", splits, values, True) * scan("Times", splits, values, True, backwards=True)).contiguous()


@first_order_only("prod")
def _prod_backward(ctx: Any, grad: Tensor) -> tuple[Tensor]:
    others = _other_factors(ctx.saved_tensors[0].double(), ctx.splits)
    grad = spread(grad, ctx.splits, others.size(0))
    return ((grad * others).masked_fill_(grad == 0, 0).to(grad.dtype),)


@operator(
    "prod_rows(Tensor values, Tensor splits) -> Tensor",
    _empty_reduced,
    _save_values,
    lambda ctx, grad: _prod_backward(ctx, grad)[0],
)
def _prod(values: Tensor, splits: Tensor) -> Tensor:
    return reduce_rows("Prod", splits, values, 1)


def _logsumexp_backward(ctx: Any, grad: Tensor) -> Tensor:
    values, totals = ctx.saved_tensors
    shares = (values - spread(totals.masked_fill(totals == -math.inf, 0), ctx.splits, values.size(0))).exp()
    return (spread(grad, ctx.splits, values.size(0)) * shares).masked_fill(values == -math.inf, 0)


@operator(
    "logsumexp_rows(Tensor values, Tensor splits, Scalar initial) -> Tensor",
    _empty_reduced,
    _save_all,
    _logsumexp_backward,
)
def _logsumexp(values: Tensor, splits: Tensor, initial: float) -> Tensor:
    return reduce_rows("LogSumExp", splits, values, initial)


def sum_rows(splits: Tensor, values: Tensor, initial: float = 0, name: str = "Sum") -> Tensor:
    if values.is_complex():
        return torch.complex(sum_rows(splits, values.real, 0, name), sum_rows(splits, values.imag, 0, name)) + initial
    return _sum(values, splits, name, initial)


def mean_rows(splits: Tensor, values: Tensor) -> Tensor:
    return sum_rows(splits, as_real(values), name="Mean")


def prod_rows(splits: Tensor, values: Tensor) -> Tensor:
    return _prod(values, splits)


def logsumexp_rows(splits: Tensor, values: Tensor, initial: float = -math.inf) -> Tensor:
    if values.dtype is torch.float32 or values.dtype is torch.float64:
        return _logsumexp(values, splits, initial)
    values = as_real(values)
    return _logsumexp(widened(values), splits, initial).to(values.dtype)


def _limits(dtype: torch.dtype) -> tuple[float, float]:
    if dtype is torch.bool:
        return True, False
    limits = torch.finfo(dtype) if dtype.is_floating_point or dtype.is_complex else torch.iinfo(dtype)
    return limits.max, limits.min


_LIMITS = {dtype: _limits(dtype) for dtype in KERNEL_DTYPES}


def finite_bound(dtype: torch.dtype, largest: bool) -> float:
    """What the maximum or the minimum of an empty row is."""
    return (_LIMITS.get(dtype) or _limits(dtype))[int(largest)]


def _extreme(values: Tensor, largest: bool, initial: float | None) -> tuple[str, float]:
    name = "Largest" if largest else "Smallest"
    return (
        (name, finite_bound(values.dtype, largest))
        if initial is None
        else (f"Bounded{name}", checked_filler(initial, values.dtype))
    )


@operator(
    "locate_extremes(Tensor splits, Tensor values, bool largest, Scalar? initial) -> Tensor",
    lambda splits, values, *_: empty_rows(values, splits.numel() - 1, torch.int32),
)
def locate_extremes(splits: Tensor, values: Tensor, largest: bool, initial: float | None) -> Tensor:
    """The position of each row's extreme: the last of a tie, and -1 where the row is empty or `initial` beats it."""
    wide, positions = widened(values), empty_rows(values, splits.numel() - 1, torch.int32)
    name, initial = _extreme(values, largest, initial)
    _launch(name, splits, wide, initial, None, positions)
    return positions


@operator(
    "extreme_rows(Tensor splits, Tensor values, bool largest, Scalar? initial) -> Tensor",
    lambda splits, values, *_: empty_rows(values, splits.numel() - 1),
)
def fixed_extremes(splits: Tensor, values: Tensor, largest: bool, initial: float | None) -> Tensor:
    """`extreme_rows`, with no gradient."""
    name, fallback = _extreme(values, largest, initial)
    extremes = reduce_rows(name, splits, values, fallback)
    return extremes if extremes.dtype is values.dtype else extremes.to(values.dtype)


def extreme_rows(splits: Tensor, values: Tensor, largest: bool, initial: float | None) -> Tensor:
    if not may_need_grad(values):
        return fixed_extremes(splits, values, largest, initial)
    positions = locate_extremes(splits, values.detach(), largest, initial)
    if is_traced():  # The same graph must serve a batch with no elements.
        return picked(values, positions, finite_bound(values.dtype, largest) if initial is None else initial)
    _, fallback = _extreme(values, largest, initial)
    if values.ndim == 1:
        return gather(values, positions, fallback)
    if len(values) == 0:
        return gather(values, splits[1:] - 1, fallback)  # Every row is empty, and so picks -1.
    return values.gather(0, positions.clamp(min=0).long()).masked_fill(positions < 0, fallback)


def picked(values: Tensor, positions: Tensor, filler: float) -> Tensor:
    """`values.gather(0, positions)`, with `filler` for -1."""
    spare = values.new_full((1, *values.shape[1:]), filler)
    return torch.cat([spare, values]).gather(0, positions.long() + 1)
