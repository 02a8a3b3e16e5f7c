"""Concatenation."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ragged.indexes import check_same_device, check_size, count_up, empty_rows, first_true, gather, needs_grad
from ragged.operators import is_transformed, operator
from ragged.rows import copy_rows, take_rows
from ragged.shape import RaggedShape, shape_of


def check_same_axes(shape: RaggedShape, first: RaggedShape, num_axes: int, name: str, first_name: str) -> None:
    """Raise unless two shapes agree on their first `num_axes` axes."""
    if shape is first:
        return
    if shape.device != first.device:
        check_same_device(**{first_name: first.device, name: shape.device})
    if num_axes and shape.dim0 != first.dim0:
        raise ValueError(f"{name} has size {shape.dim0} on axis 0, but {first_name} has size {first.dim0}")
    for axis in range(1, num_axes):
        _check_same_rows(shape._splits[axis - 1], first._splits[axis - 1], axis, name, first_name)


@operator("check_same_rows(Tensor splits, Tensor first, int axis, str name, str first_name) -> ()", lambda *_: None)
def _check_same_rows(splits: Tensor, first: Tensor, axis: int, name: str, first_name: str) -> None:
    if splits is not first and not torch.equal(splits, first):
        sizes, expected = splits.diff(), first.diff()
        row = first_true(sizes != expected)
        raise ValueError(
            f"{name} has size {sizes[row]} on axis {axis}, but {first_name} has size {expected[row]}, in row {row}"
        )


def _cat_splits(shapes: Sequence[RaggedShape], axis: int) -> Tensor:
    check_size(sum([shape.tot_size(axis) for shape in shapes]), "elements")
    parts, offset = [shapes[0].row_splits(axis)], shapes[0].tot_size(axis)
    for shape in shapes[1:]:
        parts.append(shape.row_splits(axis)[1:] + offset)
        offset += shape.tot_size(axis)
    return torch.cat(parts)


def cat_shapes(shapes: Sequence[RaggedShape]) -> RaggedShape:
    """Shapes with the same number of axes, end to end along axis 0."""
    for i, shape in enumerate(shapes):
        check_same_axes(shape, shapes[0], 0, f"input {i}", "input 0")
    boxes = [shape._boxes for shape in shapes if shape._boxes is not None]
    layers = [_cat_splits(shapes, axis) for axis in range(1, shapes[0].num_axes)]
    return shape_of(
        layers, sum([shape.numel() for shape in shapes]), torch.cat(boxes) if len(boxes) == len(shapes) else None
    )


def cat_within_rows(shapes: Sequence[RaggedShape], values: Sequence[Tensor], axis: int) -> tuple[RaggedShape, Tensor]:
    """Concatenate along a ragged axis from 1 on. The inputs agree on the axes before it."""
    first, dtype = shapes[0], values[0].dtype
    above, total = first._splits[: axis - 1], 0
    is_direct = axis == len(first._splits) and not is_transformed()
    for shape, part in zip(shapes, values):
        total += shape._sizes[-1]
        is_direct = is_direct and part.dtype is dtype and not needs_grad(part)
    check_size(total, "elements")
    if is_direct:
        splits, joined = _copy_side_by_side(shapes, values, total)
        return shape_of([*above, splits], total), joined
    # Take row 0 of every input, then row 1 of every input, ..., and join each such run into one row.
    num_rows, stacked = first.tot_size(axis - 1), [_cat_splits(shapes, inner) for inner in range(axis, first.num_axes)]
    interleaved = count_up(check_size(num_rows * len(shapes), "rows"), first.device).view(len(shapes), num_rows).t()
    layers, joined = take_rows(stacked, torch.cat(list(values)), interleaved.flatten())
    layers[0] = gather(layers[0], count_up(num_rows + 1, first.device) * len(shapes))
    return shape_of([*above, *layers], total), joined


def _copy_side_by_side(shapes: Sequence[RaggedShape], values: Sequence[Tensor], total: int) -> tuple[Tensor, Tensor]:
    """Join innermost rows. Each input goes straight to its place, where the one before it ended."""
    splits = shapes[0]._splits[-1]
    for shape in shapes[1:]:
        splits = splits + shape._splits[-1]
    out, starts = empty_rows(values[0], total), splits
    for shape, part in zip(shapes[:-1], values):
        ends = torch.empty_like(splits)
        copy_rows(shape._splits[-1], shape._sizes[-1], part, out, None, starts, ends)
        starts = ends
    copy_rows(shapes[-1]._splits[-1], shapes[-1]._sizes[-1], values[-1], out, None, starts)
    return splits, out
