"""Python's indexes and slices, applied to every row of an inner axis."""

import operator

import torch
from torch import Tensor

from ragged.indexes import MAX_ELEMENTS, first_true, ranges, splits_from_sizes


def slice_each(splits: Tensor, key: slice) -> tuple[Tensor, Tensor]:
    """The row splits of `row[key]` for every row, and the positions of its elements."""
    step = 1 if key.step is None else _clipped(key.step)
    if step == 0:
        raise ValueError("the step of a slice cannot be zero")
    lengths = splits.diff().long()
    lowest, highest = (torch.zeros_like(lengths), lengths) if step > 0 else (torch.full_like(lengths, -1), lengths - 1)

    def bound(given: int | None, default: Tensor) -> Tensor:
        if given is None:
            return default
        given = _clipped(given)
        return (lengths + given).maximum(lowest) if given < 0 else highest.clamp(max=given)

    start, stop = bound(key.start, lowest if step > 0 else highest), bound(key.stop, highest if step > 0 else lowest)
    new_splits, total = splits_from_sizes((-((start - stop) // step)).clamp_(min=0))
    return new_splits, ranges(new_splits, total, (splits[:-1] + start).int(), step)


def _clipped(index: int) -> int:
    return max(-MAX_ELEMENTS, min(operator.index(index), MAX_ELEMENTS))


def pick_each(splits: Tensor, index: int, axis: int) -> Tensor:
    """The position of `row[index]` for every row."""
    lengths, index = splits.diff(), _clipped(index)
    if (too_short := lengths <= (index if index >= 0 else -index - 1)).any():
        row = first_true(too_short)
        raise IndexError(f"index {index} is out of range on axis {axis} for row {row}, of size {lengths[row]}")
    return (splits[:-1] if index >= 0 else splits[1:]) + index


def within_rows(splits: Tensor, rows: Tensor, indexes: Tensor) -> Tensor:
    """The positions of `indexes`, which count within their `rows`, from the end if negative."""
    starts, ends = splits[:-1][rows], splits[1:][rows]
    lengths = ends - starts
    if (outside := (indexes >= lengths) | (indexes < -lengths)).any():
        i = int(outside.flatten().nonzero()[0, 0])
        row, size = (tensor.expand_as(indexes).flatten()[i] for tensor in (rows, lengths))
        raise IndexError(f"indexes.values[{i}] is {indexes.flatten()[i]}, out of range for row {row}, of size {size}")
    return torch.where(indexes < 0, ends, starts) + indexes
