"""Arranging elements so that work along any ragged axes is work within rows."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ragged.indexes import count_up, gather, inverse, ranges, splits_from_ids, splits_from_sizes
from ragged.launch import eager
from ragged.shape import RaggedShape, layers_of, shape_of


class Lanes(NamedTuple):
    """A lane is the elements that differ only in their places on some ragged axes."""

    shape: RaggedShape | None  # Has an element for each lane. None if the items are the lanes.
    splits: Tensor  # [lane + 1]
    order: Tensor | None  # The elements, lane by lane. None if they are so already.


def lanes_along(shape: RaggedShape, axes: Sequence[int]) -> Lanes:
    """`axes` rise, and are from 1 on."""
    layers, first = layers_of(shape), axes[0]
    if first + len(axes) < shape.num_axes:
        return _scattered_lanes(shape, axes)
    splits = layers[first - 1]
    for inner in layers[first:]:
        splits = gather(inner, splits)
    if first == 1:
        return Lanes(None, splits, None)
    boxes = shape._boxes[:, : first - 1] if first > 2 and shape._boxes is not None else None
    return Lanes(shape_of(layers[: first - 1], splits.size(0) - 1, boxes), splits, None)


@eager
def _scattered_lanes(shape: RaggedShape, axes: Sequence[int]) -> Lanes:
    """Rows that fall together line up from their starts, and make a row as long as the longest."""
    layers, count = [], shape.dim0
    lanes = items = count_up(count, shape.device)  # [element of the axis] -> lane, and [lane] -> item
    kept = [axis for axis in range(1, shape.num_axes) if axis not in axes]
    for axis in range(1, shape.num_axes):
        if axis in axes:
            lanes = gather(lanes, shape.row_ids(axis))
            continue
        if shape._boxes is None:
            sizes = lanes.new_zeros(count).scatter_reduce_(0, lanes.long(), shape.row_lengths(axis), "amax")
        else:
            sizes = gather(shape._boxes[:, axis - 1].to(shape.device), items)
        splits, count = splits_from_sizes(sizes)
        lanes = ranges(shape.row_splits(axis), shape.tot_size(axis), gather(splits, lanes), 1)
        items = ranges(splits, count, items, 0)
        layers.append(splits)
    lanes, order = lanes.sort(stable=True)
    boxes = shape._boxes[:, [axis - 1 for axis in kept]] if len(kept) > 1 and shape._boxes is not None else None
    return Lanes(shape_of(layers, count, boxes), splits_from_ids(lanes, count), order.int())


def places(splits: Tensor, count: int) -> Tensor:
    """int32 [element]: where each of `count` is within its row."""
    return ranges(splits, count, torch.zeros_like(splits), 1)


def places_on(shape: RaggedShape, axis: int, count: int) -> Tensor:
    """int32 [element]: the index on `axis` of each of the `count` innermost elements."""
    layers = layers_of(shape)[axis - 1 :]
    counts = [*[splits.size(0) - 1 for splits in layers[1:]], count]
    found = places(layers[0], counts[0])
    for splits, total in zip(layers[1:], counts[1:]):
        found = ranges(splits, total, found, 0)
    return found


@eager
def by_length(
    splits: Tensor, values: Tensor, function: Callable[..., Any], *per_row: Tensor, reduces: bool = False
) -> list[Tensor]:
    """Call `function` on [row][element]..., once for all the rows of each length but 0, and join each of its results.

    Those are [row][element]... too, or if it `reduces`, [row]..., which is 0 for an empty row. It also gets its rows of
    each tensor in `per_row`. N elements have fewer than sqrt(2 N) lengths.
    """
    lengths, rows = splits.diff().sort(stable=True)
    sizes, counts = (each.tolist() for each in lengths.unique_consecutive(return_counts=True))
    if sizes[:1] == [0]:
        sizes, lengths, rows, counts = sizes[1:], lengths[counts[0] :], rows[counts[0] :], counts[1:]
    if not sizes:
        sizes, counts = [1], [0]  # A call on no rows still gives the results' dtypes and dimensions.
    rows = rows.int()
    order = ranges(splits_from_sizes(lengths)[0], len(values), gather(splits, rows), 1)
    groups = gather(values, order).split([size * count for size, count in zip(sizes, counts)])
    extras = [gather(each, rows).split(counts) for each in per_row]
    results = []
    for group, size, count, *given in zip(groups, sizes, counts, *extras):
        result = function(group.unflatten(0, (count, size)), *given)
        results.append([result] if isinstance(result, Tensor) else result)
    back = inverse(rows, len(splits) - 1) if reduces else inverse(order, len(values))
    return [
        gather(torch.cat([part if reduces else part.flatten(0, 1) for part in parts]), back) for parts in zip(*results)
    ]
