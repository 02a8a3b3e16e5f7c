"""Python's indexes and slices, applied to every row of an inner axis."""

from operator import index as whole
from typing import Any

import torch
from torch import Tensor

from ragged.indexes import MAX_ELEMENTS, first_true, int_tensor, ranges, splits_from_sizes
from ragged.operators import operator


def slice_each(splits: Tensor, key: slice) -> tuple[Tensor, Tensor]:
    """The row splits of `row[key]` for every row, and the positions of its elements. A bound may differ by row."""
    step = 1 if key.step is None else _clipped(key.step)
    if step == 0:
        raise ValueError("the step of a slice cannot be zero")
    lengths = splits.diff().long()
    lowest, highest = (torch.zeros_like(lengths), lengths) if step > 0 else (torch.full_like(lengths, -1), lengths - 1)

    def bound(given: Any, default: Tensor) -> Tensor:
        if given is None:
            return default
        if isinstance(given, (list, tuple)) or getattr(given, "ndim", 0) > 0:
            given = _bounds_of_rows(given, splits)
            return torch.where(given < 0, (lengths + given).maximum(lowest), highest.minimum(given))
        given = _clipped(given)
        return (lengths + given).maximum(lowest) if given < 0 else highest.clamp(max=given)

    start, stop = bound(key.start, lowest if step > 0 else highest), bound(key.stop, highest if step > 0 else lowest)
    new_splits, total = splits_from_sizes((stop - start if step == 1 else -((start - stop) // step)).clamp_(min=0))
    return new_splits, ranges(new_splits, total, (splits[:-1] + start).int(), step)


def _bounds_of_rows(given: Any, splits: Tensor) -> Tensor:
    bounds, num_rows = int_tensor(given, "the bounds of a slice", splits.device), splits.size(0) - 1
    if bounds.is_floating_point() or bounds.is_complex() or bounds.dtype is torch.bool:
        raise TypeError(f"the bounds of a slice must be integers, not {bounds.dtype}")
    if bounds.ndim != 1 or not (bounds.size(0) == num_rows or bounds.size(0) == 1):
        raise IndexError(f"a slice needs one bound, or one for each of {num_rows} rows; not {list(bounds.shape)}")
    return bounds.to(splits.device, torch.int64)


def _clipped(index: int) -> int:
    return max(-MAX_ELEMENTS, min(index if isinstance(index, int) else whole(index), MAX_ELEMENTS))


def pick_each(splits: Tensor, index: int, axis: int) -> Tensor:
    """The position of `row[index]` for every row."""
    return _pick_each(splits, _clipped(index), axis)


@operator(
    "pick_each(Tensor splits, SymInt index, int axis) -> Tensor",
    lambda splits, *_: splits.new_empty(splits.size(0) - 1),
)
def _pick_each(splits: Tensor, index: int, axis: int) -> Tensor:
    lengths = splits.diff()
    if (too_short := lengths <= (index if index >= 0 else -index - 1)).any():
        row = first_true(too_short)
        raise IndexError(f"index {index} is out of range on axis {axis} for row {row}, of size {lengths[row]}")
    return (splits[:-1] if index >= 0 else splits[1:]) + index


@operator(
    "within_rows(Tensor splits, Tensor rows, Tensor indexes) -> Tensor",
    lambda splits, _, indexes: splits.new_empty(indexes.shape),
)
def within_rows(splits: Tensor, rows: Tensor, indexes: Tensor) -> Tensor:
    """The positions of `indexes`, which count within their `rows`, from the end if negative."""
    starts, ends = splits[:-1][rows], splits[1:][rows]
    lengths = ends - starts
    if (outside := (indexes >= lengths) | (indexes < -lengths)).any():
        i = int(outside.flatten().nonzero()[0, 0])
        row, size = (tensor.expand_as(indexes).flatten()[i] for tensor in (rows, lengths))
        raise IndexError(f"indexes.values[{i}] is {indexes.flatten()[i]}, out of range for row {row}, of size {size}")
    return torch.where(indexes < 0, ends, starts) + indexes
