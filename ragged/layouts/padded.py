"""Padded tensors, with lengths or masks."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ragged.indexes import (
    check_size,
    checked_filler,
    count_up,
    empty_rows,
    first_true,
    gather,
    int_tensor,
    inverse,
    needs_grad,
    ranges,
    splits_from_sizes,
    total_of,
    true_positions,
)
from ragged.layouts.items import boxes_of, shape_of_boxes
from ragged.operators import is_traced, is_transformed, operator, unknown_size
from ragged.ops.axes import with_ragged_axes
from ragged.rows import copy_rows
from ragged.shape import RaggedShape, layers_of, shape_of


def _is_left(side: str) -> bool:
    if side not in ("left", "right"):
        raise ValueError(f"side must be 'left' or 'right', not {side!r}")
    return side == "left"


def _row_starts(shape: RaggedShape, sizes: Sequence[int], left: bool) -> Tensor:
    """Where each innermost row begins in a padded tensor, flattened, whose ragged axes have these sizes."""
    check_size(shape.dim0 * math.prod(sizes), "elements, with its padding")
    starts = count_up(shape.dim0, shape.device)
    for axis, size in enumerate(sizes, 1):
        if axis > 1:
            starts = ranges(shape.row_splits(axis - 1), shape.tot_size(axis - 1), starts, 1)
        starts = starts * size + size - shape.row_lengths(axis) if left else starts.mul_(size)
    return starts


def _positions(shape: RaggedShape, sizes: Sequence[int], left: bool) -> Tensor:
    return ranges(shape.row_splits(-1), shape.numel(), _row_starts(shape, sizes, left), 1)


def _padded_sizes(shape: RaggedShape, multiples: list[int], lengths: list[int | None]) -> list[int]:
    """`lengths` fixes those of the first ragged axes, except where it has None."""
    count = shape.num_axes - 1
    if len(multiples) != count or min(multiples) < 1:
        raise ValueError(f"multiple_of must be 1 or more: one number, or one for each axis after 0; not {multiples}")
    if len(lengths) > count:
        raise ValueError(f"length has {len(lengths)} sizes, but only {count} axes are padded")
    sizes = []
    for axis, (multiple, length) in enumerate(zip(multiples, [*lengths, *[None] * count]), 1):
        if length is None:
            length = -(-_longest(shape, axis) // multiple) * multiple if multiple > 1 else _longest(shape, axis)
        elif length < 0 or length % multiple:
            raise ValueError(f"length must be 0 or more, and a multiple of {multiple}, but is {length}")
        elif not is_traced():
            _check_fit(shape, axis, length)
        sizes.append(length)
    return sizes


def _longest(shape: RaggedShape, axis: int) -> int:
    if shape._boxes is None or not shape.dim0:
        return shape.max_size(axis)
    return total_of(shape._boxes[:, axis - 1].amax(0, keepdim=True))


def _check_fit(shape: RaggedShape, axis: int, length: int) -> None:
    if shape.max_size(axis) > length:
        lengths = shape.row_lengths(axis)
        row = first_true(lengths > length)
        raise ValueError(
            f"length is {length}, but row {row} has size {lengths[row]} on axis {axis}; to cut the rows, pad "
            f"x[{':, ' * axis}:{length}]"
        )


@operator(
    "padded_sources(Tensor splits, Tensor[] inner, SymInt count, SymInt[] sizes, bool left) -> Tensor",
    lambda splits, _, __, sizes, ___: splits.new_empty((splits.size(0) - 1) * math.prod(sizes)),
)
def _sources(splits: Tensor, inner: list[Tensor], count: int, sizes: list[int], left: bool) -> Tensor:
    """Which of the `count` elements each place of the padded tensor holds; -1 for padding."""
    shape = shape_of([splits, *inner], count)
    for axis, size in enumerate(sizes, 1):
        _check_fit(shape, axis, size)
    return inverse(_positions(shape, sizes, left), shape.dim0 * math.prod(sizes))


def pad(
    shape: RaggedShape,
    values: Tensor,
    padding_value: float,
    multiples: list[int],
    batch_first: bool,
    side: str,
    lengths: Sequence[int | None] = (),
) -> Tensor:
    if shape.num_axes <= len(multiples) < shape.num_axes + values.ndim - 1:  # They reach into the dense dimensions.
        shape, values = with_ragged_axes(shape, values, len(multiples) + 1)
    sizes = _padded_sizes(shape, multiples, list(lengths))
    left = _is_left(side)
    total = shape.dim0 * math.prod(sizes)
    if is_transformed():
        splits, *inner = layers_of(shape)
        padded = gather(values, _sources(splits, inner, values.size(0), sizes, left), padding_value)
    elif total == shape.numel():
        padded = values
    elif needs_grad(values):
        padded = gather(values, inverse(_positions(shape, sizes, left), total), padding_value)
    else:
        starts = _row_starts(shape, sizes, left)
        padded = empty_rows(values, total).fill_(checked_filler(padding_value, values.dtype))
        copy_rows(layers_of(shape)[-1], shape.numel(), values, padded, out_starts=starts)
    padded = padded.view(shape.dim0, *sizes, *values.shape[1:])
    return padded if batch_first else padded.transpose(0, 1).contiguous()


def pad_by_repeating(shape: RaggedShape, values: Tensor, padding_value: float, pad_left: bool) -> Tensor:
    """Pad each row with its value at that end. Empty rows take `padding_value`."""
    splits, size = shape.row_splits(1), shape.max_size(1)
    check_size(shape.dim0 * size, "elements, with its padding")
    starts, ends, steps = splits[:-1, None], splits[1:, None], count_up(size, shape.device)
    positions = (ends - size + steps).maximum(starts) if pad_left else starts + steps.minimum(ends - starts - 1)
    positions = positions.masked_fill(starts == ends, -1)
    return gather(values, positions.flatten(), padding_value).unflatten(0, positions.shape)


def _boxes_from_lengths(lengths: Any, padded: Tensor) -> Tensor:
    boxes = int_tensor(lengths, "lengths", torch.device("cpu")).cpu()
    if (boxes.is_floating_point() or boxes.is_complex()) and boxes.numel():
        raise TypeError(f"lengths must be integers, not {boxes.dtype}")
    if not (boxes.ndim in (1, 2) and len(boxes) == len(padded) and 0 < boxes.shape[1:].numel() < padded.ndim):
        raise ValueError(
            f"lengths must have the shape [{len(padded)}], or [{len(padded)}, dimensions], not {list(boxes.shape)}"
        )
    boxes = (boxes[:, None] if boxes.ndim == 1 else boxes).to(torch.int64, copy=True).contiguous()
    limits = padded.shape[1 : 1 + boxes.shape[1]]
    if (outside := ((boxes < 0) | (boxes > boxes.new_tensor(limits))).any(1)).any():
        i = first_true(outside)
        raise ValueError(
            f"lengths[{i}] is {boxes[i].squeeze().tolist()}, out of range for the padded size {list(limits)}"
        )
    return boxes


def _full_mask(mask: Tensor, padded: Tensor) -> Tensor:
    fits = 2 <= mask.ndim <= padded.ndim and all(size in (1, full) for size, full in zip(mask.shape, padded.shape))
    if not fits:
        raise ValueError(f"a mask of the shape {list(mask.shape)} does not fit the padded {list(padded.shape)}")
    return mask.to(padded.device).expand(padded.shape[: mask.ndim])


def _shape_from_mask(mask: Tensor) -> RaggedShape:
    """An inner row in which nothing is kept counts as padding."""
    layers, exists = [], torch.ones(len(mask), dtype=torch.bool, device=mask.device)
    for axis in range(1, mask.ndim):
        kept = mask.unsqueeze(-1).flatten(axis + 1).any(-1)
        splits, total = splits_from_sizes(kept.sum(-1)[exists])
        layers.append(splits)
        exists = kept
    shape = shape_of(layers, total)
    if shape.num_axes == 2:
        return shape
    boxes, is_full = boxes_of(shape)
    return shape_of(layers, total, boxes) if is_full.all() else shape


@operator(
    "unpadded_rows(Tensor places, Tensor? lengths, Tensor? mask, str side) -> (Tensor, Tensor)",
    lambda places, *_: (places.new_empty(places.size(0) + 1), places.new_empty(unknown_size())),
)
def _kept(places: Tensor, lengths: Tensor | None, mask: Tensor | None, side: str) -> tuple[Tensor, Tensor]:
    """The row splits of what stays of int32 `places`, [row][step], and those entries."""
    shape, kept = unpad(places, lengths, mask, side)
    return shape.row_splits(1), kept.clone()


def unpad(padded: Tensor, lengths: Any, mask: Tensor | None, side: str) -> tuple[RaggedShape, Tensor]:
    """From lengths, or else from a mask of what to keep. The padding is never read, so it may hold NaN."""
    left = _is_left(side)
    has_two_axes = isinstance(lengths, Tensor) and lengths.ndim == 1 if mask is None else mask.ndim == 2
    if has_two_axes and is_transformed():
        flat = padded.flatten(0, 1)
        places = count_up(check_size(flat.size(0), "elements"), flat.device).view(padded.shape[:2])
        splits, kept = _kept(places, lengths, mask, side)
        return shape_of([splits], kept.size(0)), gather(flat, kept)
    if mask is None:
        shape = shape_of_boxes(_boxes_from_lengths(lengths, padded), padded.device)
    else:
        shape = _shape_from_mask(mask := _full_mask(mask, padded))
    flat, sizes = padded.flatten(0, shape.num_axes - 1), padded.shape[1 : shape.num_axes]
    if shape.numel() == check_size(len(flat), "elements, with its padding"):
        return shape, flat
    return shape, gather(flat, _positions(shape, sizes, left) if mask is None else true_positions(mask.flatten()))
