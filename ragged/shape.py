"""The structure of a ragged tensor, without its values."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from ragged import text
from ragged.indexes import (
    as_ints,
    check_range,
    check_same_device,
    check_size,
    count_up,
    first_true,
    gather,
    ranges,
    splits_from_ids,
    splits_from_sizes,
)
from ragged.launch import eager


class RaggedShape:
    """Two or more axes, each grouping the next into rows.

    For an axis from 1 on, `row_splits(axis)` says where each row begins among that axis's elements,
    and `row_ids(axis)` says which row each element is in. A shape never changes, and its tensors
    must not be written to.

    >>> shape = RaggedShape("[ [ x x ] [ ] [ x ] ]")
    >>> shape.row_splits(1).tolist(), shape.row_ids(1).tolist()
    ([0, 2, 2, 3], [0, 0, 2])
    """

    __slots__ = ("_ids", "_sizes", "_splits")
    _splits: tuple[Tensor, ...]  # [axis - 1]
    _ids: list[Tensor | None]  # [axis - 1], each made on first use
    _sizes: tuple[int, ...]  # [axis]

    def __init__(self, s: str) -> None:
        layers, items = text.flatten(text.parse(s, "x".index))
        self._set([torch.tensor(splits, dtype=torch.int32, device="cpu") for splits in layers], len(items))

    def _set(self, splits: Sequence[Tensor], numel: int) -> None:
        self._splits = tuple(splits)
        self._ids = [None] * len(splits)
        self._sizes = (*(layer.shape[0] - 1 for layer in splits), numel)

    @property
    def dim0(self) -> int:
        return self._sizes[0]

    @property
    def num_axes(self) -> int:
        return len(self._sizes)

    @property
    def device(self) -> torch.device:
        return self._splits[0].device

    def numel(self) -> int:
        return self._sizes[-1]

    def tot_size(self, axis: int) -> int:
        """How many elements an axis has in all."""
        return self._sizes[check_axis(axis, self.num_axes)]

    def tot_sizes(self) -> tuple[int, ...]:
        return self._sizes

    def max_size(self, axis: int) -> int:
        """The length of the longest row along an axis."""
        splits = self.row_splits(axis)
        return int(splits.diff().max()) if len(splits) > 1 else 0

    def row_splits(self, axis: int) -> Tensor:
        return self._splits[check_axis(axis, self.num_axes, lowest=1) - 1]

    @eager
    def row_ids(self, axis: int) -> Tensor:
        axis = check_axis(axis, self.num_axes, lowest=1)
        ids = self._ids[axis - 1]
        if ids is None:
            with torch.inference_mode(False):  # Autograd may need to save them later.
                ids = self._ids[axis - 1] = ranges(self._splits[axis - 1], self._sizes[axis], None, 0)
        return ids

    def to(self, device: torch.device | str) -> RaggedShape:
        moved = [splits.to(device) for splits in self._splits]
        return self if moved[0] is self._splits[0] else shape_of(moved, self.numel())

    def get_layer(self, layer: int) -> RaggedShape:
        """The two axes `layer` and `layer + 1` alone."""
        layer = check_axis(layer, self.num_axes - 1)
        return shape_of([self._splits[layer]], self._sizes[layer + 1])

    def compose(self, other: RaggedShape) -> RaggedShape:
        """Put the rows of `other` in the place of this shape's elements."""
        check_same_device(shape=self.device, other=other.device)
        if other.dim0 != self.numel():
            raise ValueError(f"other needs a row for each of {self.numel()} elements, but has {other.dim0}")
        return shape_of(self._splits + other._splits, other.numel())

    @eager
    def remove_axis(self, axis: int) -> RaggedShape:
        """Join the rows at an axis with their siblings; the last axis is dropped."""
        if self.num_axes == 2:
            raise ValueError("a ragged shape needs two axes, so neither of these can be removed")
        axis = check_axis(axis, self.num_axes)
        splits = self._splits
        if axis == len(splits):
            return shape_of(splits[:-1], self._sizes[-2])
        joined = [gather(splits[axis], splits[axis - 1])] if axis else []
        return shape_of([*splits[: max(axis - 1, 0)], *joined, *splits[axis + 1 :]], self.numel())

    @eager
    def index(self, axis: int, indexes: Tensor, need_value_indexes: bool = True) -> tuple[RaggedShape, Tensor | None]:
        """Select elements of an axis; returns the new shape, and where each of its elements came from.

        On axis 0 any order will do, and -1 gives an empty row. On a later axis elements stay in
        their rows, so the indexes must not go back to an earlier row.
        """
        axis = check_axis(axis, self.num_axes)
        indexes = as_ints(indexes, "indexes")
        check_same_device(shape=self.device, indexes=indexes.device)
        check_range(indexes, self._sizes[axis], "indexes", lowest=0 if axis else -1)
        above = list(self._splits[:axis])
        if axis:
            rows = gather(self.row_ids(axis), indexes)
            if (backwards := rows.diff() < 0).any():
                raise ValueError(f"indexes[{first_true(backwards) + 1}] goes back to an earlier row of axis {axis - 1}")
            above[-1] = splits_from_ids(rows, self._sizes[axis - 1])
        below, value_indexes = select_rows(self._splits[axis:], indexes)
        return shape_of(above + below, len(value_indexes)), value_indexes if need_value_indexes else None

    @staticmethod
    def regular_ragged_shape(dim0: int, dim1: int) -> RaggedShape:
        """`dim0` rows of `dim1` elements."""
        return regular_shape((dim0, dim1), torch.device("cpu"))

    def __len__(self) -> int:
        return self.dim0

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[RaggedShape]:
        return (self[i] for i in range(self.dim0))

    def __getitem__(self, i: int) -> RaggedShape:
        if self.num_axes == 2:
            raise ValueError("a row of a shape with two axes has only one, and so is not a ragged shape")
        i = check_index(i, self.dim0)
        return slice_rows(self, 0, i, i + 1)[0].remove_axis(0)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, RaggedShape):
            return NotImplemented
        check_same_device(shape=self.device, other=other.device)
        return self._sizes == other._sizes and all(
            mine is theirs or torch.equal(mine, theirs) for mine, theirs in zip(self._splits, other._splits)
        )

    def __repr__(self) -> str:
        return text.spaced(text.nest([splits.tolist() for splits in self._splits], ["x"] * self.numel()))

    def __getstate__(self) -> dict[str, object]:
        return {"version": 1, "row_splits": self._splits}

    def __setstate__(self, state: dict[str, Sequence[Tensor]]) -> None:
        shape = checked_shape(state["row_splits"])
        self._set(shape._splits, shape.numel())


def shape_of(splits: Sequence[Tensor], numel: int) -> RaggedShape:
    """A shape on row splits that are known to be valid, contiguous int32, and ours alone."""
    shape = RaggedShape.__new__(RaggedShape)
    shape._set(splits, numel)
    return shape


def layers_of(shape: RaggedShape) -> tuple[Tensor, ...]:
    """The row splits of every axis from 1 on."""
    return shape._splits


def check_axis(axis: int, num_axes: int, lowest: int = 0) -> int:
    """The axis, counted from the start if it was negative."""
    counted = axis + num_axes if axis < 0 else axis
    if not lowest <= counted < num_axes:
        raise IndexError(f"axis {axis} is out of range: it must be from {lowest} to {num_axes - 1}")
    return counted


def check_index(i: int, size: int) -> int:
    """The index, counted from the start if it was negative."""
    i = operator.index(i)
    if not -size <= i < size:
        raise IndexError(f"index {i} is out of range for a size of {size}")
    return i % size


def regular_shape(sizes: Sequence[int], device: torch.device) -> RaggedShape:
    if min(sizes) < 0:
        raise ValueError(f"sizes cannot be negative: {list(sizes)}")
    layers, count = [], check_size(sizes[0], "rows")
    for size in sizes[1:]:
        total = check_size(count * size, "elements")
        layers.append(count_up(count + 1, device) * (size if count else 0))
        count = total
    return shape_of(layers, count)


def select_rows(layers: Sequence[Tensor], indexes: Tensor) -> tuple[list[Tensor], Tensor]:
    """The row splits of the chosen rows (-1 for an empty one), and the positions of their elements."""
    selected = []
    for splits in layers:
        starts = gather(splits, indexes)
        new_splits, total = splits_from_sizes(gather(splits[1:], indexes) - starts)
        selected.append(new_splits)
        indexes = ranges(new_splits, total, starts, 1)
    return selected, indexes


def slice_rows(shape: RaggedShape, axis: int, begin: int, end: int) -> tuple[RaggedShape, slice]:
    """Rows [begin, end) of an axis, without the axes before it, and the slice of elements that they hold."""
    layers = []
    for splits in layers_of(shape)[axis:]:
        part = splits[begin : end + 1]
        begin, end = int(part[0]), int(part[-1])
        layers.append(part - begin)
    return shape_of(layers, end - begin), slice(begin, end)


def checked_shape(layers: Sequence[Tensor]) -> RaggedShape:
    """A shape on copies of a caller's row splits."""
    checked, total = [], None
    for given in layers:
        splits = as_ints(given, "row_splits")
        if len(splits) == 0 or splits[0] != 0:
            raise ValueError(f"row_splits[0] must be 0, but row_splits begins {splits[:1].tolist()}")
        if (decreasing := splits[1:] < splits[:-1]).any():
            i = first_true(decreasing) + 1
            raise ValueError(f"row_splits must not decrease, but row_splits[{i}] is {splits[i]}, after {splits[i - 1]}")
        if total is not None and total != len(splits) - 1:
            raise ValueError(f"row_splits ends at {total}, but the next axis has {len(splits) - 1} rows")
        check_same_device(first_row_splits=layers[0].device, row_splits=splits.device)
        checked.append(splits.clone())
        total = int(splits[-1])
    if total is None:
        raise ValueError("a ragged shape needs at least one row_splits")
    return shape_of(checked, total)


@eager
def create_ragged_shape2(
    row_splits: Tensor | None = None, row_ids: Tensor | None = None, cached_tot_size: int = -1
) -> RaggedShape:
    """A shape of two axes from row splits, row ids or both. A `cached_tot_size` other than -1 is checked."""
    if row_ids is not None:
        row_ids = as_ints(row_ids, "row_ids")
    if row_splits is not None:
        shape = checked_shape([row_splits])
        if row_ids is not None and not torch.equal(row_ids, shape.row_ids(1)):
            raise ValueError("row_splits and row_ids describe different shapes")
    elif row_ids is not None:
        if (decreasing := row_ids < torch.cat([row_ids.new_zeros(1), row_ids])[:-1]).any():
            i = first_true(decreasing)
            raise ValueError(f"row_ids must not be negative or decrease, but row_ids[{i}] is {row_ids[i]}")
        shape = shape_of([splits_from_ids(row_ids, int(row_ids[-1]) + 1 if len(row_ids) else 0)], len(row_ids))
    else:
        raise ValueError("give row_splits, row_ids or both")
    if cached_tot_size not in (-1, shape.numel()):
        raise ValueError(f"cached_tot_size is {cached_tot_size}, but the rows hold {shape.numel()} elements")
    return shape


regular_ragged_shape = RaggedShape.regular_ragged_shape
