"""Exchanging axes within each item. Values move, since rows are stored end to end.

A dense dimension that moves before a ragged axis becomes an axis of the shape, which notes its size in `_regular`. It
is dense again when it moves back.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ragged.indexes import (
    BITS,
    check_size,
    count_up,
    first_true,
    gather,
    materialized,
    ranges,
    splits_from_sizes,
)
from ragged.launch import C_NAMES, launch, teams_for
from ragged.operators import operator
from ragged.rows import take_rows
from ragged.shape import RaggedShape, layers_of, shape_of

_Parts = tuple[RaggedShape, Tensor]


def marked_shape(layers: Sequence[Tensor], numel: int, boxes: Tensor | None, regular: dict[int, int]) -> RaggedShape:
    shape = shape_of(layers, numel, boxes)
    shape._regular = regular
    return shape


def _save_sizes(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[1:])


def _transpose_back(ctx: Any, grad: Tensor) -> Tensor:
    splits, heights, widths = ctx.saved_tensors
    return _transpose(grad, splits, widths, heights)


@operator(
    "transpose_matrices(Tensor values, Tensor splits, Tensor heights, Tensor widths) -> Tensor",
    lambda values, *_: values.new_empty(values.shape),
    _save_sizes,
    _transpose_back,
)
def _transpose(values: Tensor, splits: Tensor, heights: Tensor, widths: Tensor) -> Tensor:
    """`splits` cuts `values` into matrices, whose entries may have dense dimensions."""
    device = values.device
    if values.ndim > 1 or values.dtype is torch.complex128:
        return gather(values.detach(), _transpose(count_up(len(values), device), splits, heights, widths))
    out = values.new_empty(values.shape)
    kernel, teams = f"TransposeMatrices<{C_NAMES[BITS[values.itemsize]]}>", teams_for(len(heights) + len(out), device)
    launch(kernel, device, teams, splits=splits, heights=heights, source=materialized(values), out=out)
    return out


@operator("check_rectangles(Tensor outer, Tensor inner, Tensor widths, int axis, str name) -> ()", lambda *_: None)
def _check_rectangles(outer: Tensor, inner: Tensor, widths: Tensor, axis: int, name: str) -> None:
    if (is_odd := inner.diff() != ranges(outer, len(inner) - 1, widths, 0)).any():
        matrix = int((outer[1:] <= first_true(is_odd)).sum())
        lengths = inner.diff()[outer[matrix] : outer[matrix + 1]]
        raise ValueError(
            f"{name} is not rectangular on dims {axis} and {axis + 1}: matrix {matrix} has rows of "
            f"{lengths.min()} and of {lengths.max()} elements. Use to_padded() to fill them"
        )


def matrix_sizes(shape: RaggedShape, axis: int, name: str) -> tuple[Tensor, Tensor]:
    """int32 [matrix]: the heights on `axis` and the widths on the next, whose rows must make rectangles."""
    outer, inner = layers_of(shape)[axis - 1 : axis + 1]
    heights, boxes = outer.diff(), shape._boxes
    if axis + 1 in shape._regular:
        return heights, torch.full_like(heights, shape._regular[axis + 1])
    if boxes is not None:
        widths = boxes[:, axis]
        if axis > 1:
            widths = widths.repeat_interleave(boxes[:, : axis - 1].prod(1), output_size=heights.size(0))
        return heights, widths.to(shape.device, torch.int32)
    widths = gather(inner, outer).diff() // heights.clamp(min=1)
    if axis not in shape._regular:
        _check_rectangles(outer, inner, widths, axis, name)
    return heights, widths


def row_splits_within(outer: Tensor, num_rows: int, widths: Tensor) -> Tensor:
    """Those of the `num_rows` rows of matrices, which `outer` groups. Their entries must number under 2^31."""
    return functional.pad(ranges(outer, num_rows, widths, 0).cumsum(0, dtype=torch.int32), (1, 0))


def _known_boxes(shape: RaggedShape, values: Tensor) -> Tensor | None:
    """Those of `shape`. Rows whose elements are empty get some too, since transposing would lose their lengths."""
    if shape.num_axes == 2 and 0 in values.shape[1:]:
        return shape.row_lengths().cpu().long()[:, None]
    return shape._boxes


def _unfolded(shape: RaggedShape, values: Tensor) -> _Parts:
    """With the first dense dimension as an axis."""
    (count, size), boxes = values.shape[:2], _known_boxes(shape, values)
    total = check_size(count * size, "elements")
    boxes = None if boxes is None else functional.pad(boxes, (0, 1), value=size)
    layers = [*layers_of(shape), count_up(count + 1, values.device) * size]
    return marked_shape(layers, total, boxes, {**shape._regular, shape.num_axes: size}), values.flatten(0, 1)


def _folded(shape: RaggedShape, values: Tensor, size: int) -> _Parts:
    """With the last axis, whose rows all have `size` elements, as a dense dimension."""
    *layers, last = layers_of(shape)
    count, regular = last.size(0) - 1, {axis: n for axis, n in shape._regular.items() if axis <= len(layers)}
    boxes = shape._boxes[:, :-1] if shape._boxes is not None and len(layers) > 1 else None
    return marked_shape(layers, count, boxes, regular), values.unflatten(0, (count, size))


@operator("check_regular(Tensor splits, SymInt size, str name) -> ()", lambda *_: None)
def _check_regular(splits: Tensor, size: int, name: str) -> None:
    if (is_odd := splits.diff() != size).any():
        raise ValueError(f"{name} must have the size {size}, not {splits.diff()[first_true(is_odd)]}")


def with_dense_axis(shape: RaggedShape, values: Tensor, num_axes: int, size: int, name: str) -> _Parts:
    """With `num_axes` axes. If there is one more, its rows must all have `size` elements."""
    if shape.num_axes == num_axes:
        return shape, values
    _check_regular(layers_of(shape)[-1], size, name)
    return _folded(shape, values, size)


def _swapped(shape: RaggedShape, values: Tensor, axis: int) -> _Parts:
    """Exchanges `axis` and the next."""
    if (dim := axis - shape.num_axes + 1) > 0:
        return shape, values.transpose(dim, dim + 1)
    shape, values = _unfolded(shape, values) if dim == 0 else (shape, values)
    layers, boxes, regular = layers_of(shape), shape._boxes, shape._regular
    heights, widths = matrix_sizes(shape, axis, "the tensor")
    splits, below = gather(layers[axis], layers[axis - 1]), list(layers[axis + 1 :])
    count = below[0].size(0) - 1 if below else values.size(0)  # Of entries
    if axis + 1 in regular:
        num_rows = check_size(heights.size(0) * regular[axis + 1], "rows")
        outer = count_up(heights.size(0) + 1, values.device) * regular[axis + 1]
    elif regular.get(axis, 0) > 0:
        outer, num_rows = splits // regular[axis], count // regular[axis]
    else:
        outer, num_rows = splits_from_sizes(widths, "rows")
    if below:
        order = _transpose(count_up(count, values.device), splits, heights, widths)
        below, values = take_rows(below, values, order)
    else:
        values = _transpose(values, splits, heights, widths)
    other = {axis: axis + 1, axis + 1: axis}
    if boxes is not None:
        boxes = boxes[:, [other.get(each, each) - 1 for each in range(1, shape.num_axes)]]
    elif shape.num_axes == 3 and not regular:
        boxes = torch.stack([widths, heights], 1).cpu().long()
    swapped = [*layers[: axis - 1], outer, row_splits_within(outer, num_rows, heights), *below]
    shape = marked_shape(swapped, values.size(0), boxes, {other.get(each, each): n for each, n in regular.items()})
    while shape.num_axes > 2 and shape.num_axes - 1 in shape._regular:
        shape, values = _folded(shape, values, shape._regular[shape.num_axes - 1])
    return shape, values


def permuted(shape: RaggedShape, values: Tensor, axes: Sequence[int]) -> _Parts:
    """`torch.permute` of each item, by exchanges of neighbours. `axes` begins with 0."""
    now = list(range(len(axes)))
    for place, wanted in enumerate(axes):
        for axis in range(now.index(wanted) - 1, place - 1, -1):
            shape, values = _swapped(shape, values, axis)
            now[axis], now[axis + 1] = now[axis + 1], now[axis]
    return shape, values


def transposed(shape: RaggedShape, values: Tensor, first: int, second: int) -> _Parts:
    """Exchanges two axes other than 0."""
    other = {first: second, second: first}
    return permuted(shape, values, [other.get(axis, axis) for axis in range(shape.num_axes + values.ndim - 1)])
