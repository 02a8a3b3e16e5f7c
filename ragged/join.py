"""Concatenation of ragged shapes."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ragged.indexes import check_same_device, check_size, count_up, gather
from ragged.shape import RaggedShape, check_axis, layers_of, select_rows, shape_of


def cat_splits(all_splits: Sequence[Tensor], totals: Sequence[int]) -> Tensor:
    """The row splits of several layers, which end at `totals`, laid end to end."""
    check_size(sum(totals), "elements")
    parts, offset = [all_splits[0][:1]], 0
    for splits, total in zip(all_splits, totals):
        parts.append(splits[1:] + offset)
        offset += total
    return torch.cat(parts)


def cat_shapes(shapes: Sequence[RaggedShape], axis: int) -> tuple[RaggedShape, Tensor | None]:
    """The joined shape, and where its elements stand among the inputs' laid end to end; None if in that order."""
    if not shapes:
        raise ValueError("there is nothing to concatenate")
    first = shapes[0]
    axis = check_axis(axis, first.num_axes)
    for i, shape in enumerate(shapes):
        check_same_device(**{"input 0": first.device, f"input {i}": shape.device})
        if shape.num_axes != first.num_axes:
            raise ValueError(f"input {i} has {shape.num_axes} axes, but input 0 has {first.num_axes}")
        if axis and shape.dim0 != first.dim0:
            raise ValueError(f"input {i} has size {shape.dim0} on axis 0, but input 0 has {first.dim0}")
        for outer in range(1, axis):
            if not torch.equal(shape.row_splits(outer), first.row_splits(outer)):
                raise ValueError(f"input {i} and input 0 differ on axis {outer}")
    top = max(axis, 1)
    stacked = [
        cat_splits([shape.row_splits(inner) for shape in shapes], [shape.tot_size(inner) for shape in shapes])
        for inner in range(top, first.num_axes)
    ]
    if axis == 0:
        return shape_of(stacked, sum(shape.numel() for shape in shapes)), None
    # Take row 0 of every input, then row 1 of every input, ..., and join each such run into one row.
    num_rows = first.tot_size(axis - 1)
    interleaved = count_up(num_rows * len(shapes), first.device).view(len(shapes), num_rows).t().flatten()
    layers, order = select_rows(stacked, interleaved)
    layers[0] = gather(layers[0], count_up(num_rows + 1, first.device) * len(shapes))
    return shape_of([*layers_of(first)[: axis - 1], *layers], len(order)), order
