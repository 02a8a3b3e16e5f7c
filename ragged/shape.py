"""The structure of a ragged tensor, without its values."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from ragged import text
from ragged.arguments import as_int, checked
from ragged.indexes import (
    as_ints,
    check_range,
    check_same_device,
    check_size,
    count_up,
    empty_splits,
    first_true,
    gather,
    ranges,
    splits_from_ids,
    splits_from_sizes,
    total_of,
)
from ragged.launch import eager
from ragged.operators import is_traced, is_transformed, operator
from ragged.rows import select_rows

_FEW = 256  # So few row splits are quicker to go through as a list.
_LINE, _LISTED = 100, 6  # The most characters that `repr` draws, and lengths that it lists.


class RaggedShape:
    """Two or more axes, each grouping the next into rows.

    For an axis from 1 on, `row_splits(axis)` says where each row begins among that axis's elements,
    and `row_ids(axis)` says which row each element is in. A shape never changes, and its tensors
    must not be written to.

    >>> shape = RaggedShape("[ [ x x ] [ ] [ x ] ]")
    >>> shape.row_splits(1).tolist(), shape.row_ids(1).tolist()
    ([0, 2, 2, 3], [0, 0, 2])
    """

    __slots__ = ("_boxes", "_ids", "_offsets", "_regular", "_sizes", "_splits")
    _splits: tuple[Tensor, ...]  # [axis - 1]
    _ids: list[Tensor | None]  # [axis - 1], each made on first use
    _offsets: Tensor | None  # The last row splits as int64, made on first use
    _sizes: tuple[int, ...]  # [axis]
    # [item][axis - 1], on the CPU, where the items were dense tensors. Splits alone lose the 5 of a 0 x 5.
    _boxes: Tensor | None
    _regular: dict[int, int]  # Axis -> its one size, for those that transposing made of dense dimensions

    @checked
    def __init__(self, s: str) -> None:
        """`s` draws the shape with brackets, and an x for each element."""
        layers, items = text.flatten(text.parse(s, "x".index))
        self._set([torch.tensor(splits, dtype=torch.int32, device="cpu") for splits in layers], len(items))

    def _set(self, splits: Sequence[Tensor], numel: int, boxes: Tensor | None = None) -> None:
        self._boxes, self._offsets, self._regular = boxes, None, {}
        self._splits = tuple(splits)
        self._ids = [None] * len(splits)
        rows = splits[0].numel() - 1
        self._sizes = (rows, numel) if len(splits) == 1 else (rows, *[each.numel() - 1 for each in splits[1:]], numel)

    @property
    def dim0(self) -> int:
        """The size of axis 0, which `len` also gives."""
        return self._sizes[0]

    @property
    def num_axes(self) -> int:
        """How many axes there are: 2 for rows of elements."""
        return len(self._sizes)

    @property
    def device(self) -> torch.device:
        """Where the row splits are."""
        return self._splits[0].device

    def numel(self) -> int:
        """How many elements the last axis has."""
        return self._sizes[-1]

    def tot_size(self, axis: int) -> int:
        """How many elements `axis` has, over all its rows."""
        return self._sizes[check_axis(axis, self.num_axes)]

    def tot_sizes(self) -> tuple[int, ...]:
        """The `tot_size` of every axis."""
        return self._sizes

    def max_size(self, axis: int) -> int:
        """The length of the longest row along `axis`; 0 if there is none."""
        splits = self.row_splits(axis)
        if is_traced():
            return total_of(splits.diff(prepend=splits[:1]).amax(0, keepdim=True))
        if splits.numel() > _FEW:
            return int(splits.diff().max())
        return max([end - begin for begin, end in pairwise(splits.tolist())], default=0)

    def row_lengths(self, axis: int = 1) -> Tensor:
        """int32 [row]: how many elements of `axis` each row has."""
        return self.row_splits(axis).diff()

    def row_splits(self, axis: int) -> Tensor:
        """int32 [row + 1]: where each row begins among the elements of `axis`, and where the last ends."""
        return self._splits[check_axis(axis, self.num_axes, lowest=1) - 1]

    @checked
    def row_ids(self, axis: int) -> Tensor:
        """int32 [element]: the row that each element of `axis` is in. It is made on first use, and kept."""
        axis = check_axis(axis, self.num_axes, lowest=1)
        if is_transformed():  # What a transform makes must not outlive it.
            return ranges(self._splits[axis - 1], self._sizes[axis], None, 0)
        ids = self._ids[axis - 1]
        if ids is None:
            with torch.inference_mode(False):  # Autograd may need to save them later.
                ids = self._ids[axis - 1] = ranges(self._splits[axis - 1], self._sizes[axis], None, 0)
        return ids

    @checked
    def to(self, device: torch.device | str, non_blocking: bool = False) -> RaggedShape:
        """The shape on `device`. With `non_blocking`, a copy from the CPU may still be under way."""
        # A copy back to the host must have arrived before a kernel reads it.
        non_blocking = non_blocking and self._splits[0].is_cpu
        moved = [splits.to(device, non_blocking=non_blocking) for splits in self._splits]
        return self if moved[0] is self._splits[0] else shape_of(moved, self.numel(), self._boxes)

    def get_layer(self, layer: int) -> RaggedShape:
        """The two axes `layer` and `layer + 1` alone."""
        layer = check_axis(layer, self.num_axes - 1, name="layer")
        return shape_of([self._splits[layer]], self._sizes[layer + 1])

    @checked
    def compose(self, other: RaggedShape) -> RaggedShape:
        """Put the rows of `other` in the place of this shape's elements."""
        check_same_device(shape=self.device, other=other.device)
        if other.dim0 != self.numel():
            raise ValueError(f"other needs a row for each of {self.numel()} elements, but has {other.dim0}")
        return shape_of(self._splits + other._splits, other.numel())

    @checked
    def remove_axis(self, axis: int) -> RaggedShape:
        """Join the rows at `axis` with their siblings. For the last axis, drop the elements."""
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
        """Select the elements of `axis` at `indexes`.

        Returns the new shape and, with `need_value_indexes`, where each of its innermost elements came from. On axis 0
        any order will do, and -1 gives an empty row. On a later axis elements stay in their rows, so the indexes must
        not go back to an earlier row.
        """
        axis = check_axis(axis, self.num_axes)
        indexes = as_ints(indexes, "indexes")
        check_same_device(shape=self.device, indexes=indexes.device)
        above = list(self._splits[:axis])
        if axis:
            check_range(indexes, self._sizes[axis], "indexes", lowest=0)
            rows = gather(self.row_ids(axis), indexes)
            if (backwards := rows.diff() < 0).any():
                raise ValueError(f"indexes[{first_true(backwards) + 1}] goes back to an earlier row of axis {axis - 1}")
            above[-1] = splits_from_ids(rows, self._sizes[axis - 1])
        below, value_indexes = select_rows(self._splits[axis:], indexes)
        boxes = None if axis else chosen_boxes(self, indexes)
        return shape_of(above + below, len(value_indexes), boxes), value_indexes if need_value_indexes else None

    @staticmethod
    @checked
    def regular_ragged_shape(dim0: int, dim1: int) -> RaggedShape:
        """`dim0` rows of `dim1` elements."""
        if min(dim0, dim1) < 0:
            raise ValueError(f"dim0 and dim1 cannot be negative, but are {dim0} and {dim1}")
        return regular_shape((dim0, dim1), torch.device("cpu"))

    def __len__(self) -> int:
        return self.dim0

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[RaggedShape]:
        return (self[i] for i in range(self.dim0))

    def __getitem__(self, i: int) -> RaggedShape:
        """The shape of item `i`, which has one axis fewer. It needs 3 axes or more."""
        if self.num_axes == 2:
            raise ValueError(
                "a row of a shape with two axes has only one, and so is not a ragged shape. For the size of a "
                f"dimension of a ragged tensor x, use x.size({i if isinstance(i, int) else ''})"
            )
        i = check_index(i, self.dim0)
        return slice_rows(self, 0, i, i + 1)[0].remove_axis(0)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, RaggedShape):
            return NotImplemented
        check_same_device(shape=self.device, other=other.device)
        return self._sizes == other._sizes and all(
            mine is theirs or torch.equal(mine, theirs) for mine, theirs in zip(self._splits, other._splits)
        )

    def __str__(self) -> str:
        return text.spaced(text.outline(self._splits, self._sizes, lambda _: "x"))

    def __repr__(self) -> str:
        """The drawing if it fits on a line, and otherwise the first lengths on each ragged axis."""
        if sum(self._sizes) <= _LINE and len(drawing := str(self)) <= _LINE:
            return drawing
        lengths = [", ".join(map(str, splits[: _LISTED + 1].diff().tolist())) for splits in self._splits]
        listed = [f"[{each}{', ...' * (rows > _LISTED)}]" for each, rows in zip(lengths, self._sizes)]
        return f"<RaggedShape of {self.dim0} rows and {self.numel()} elements, with lengths {' and '.join(listed)}>"

    def __getstate__(self) -> dict[str, object]:
        return {"version": 1, "row_splits": self._splits, "item_sizes": self._boxes}

    def __setstate__(self, state: dict[str, Any]) -> None:
        shape = unpickled_shape(state["row_splits"])
        boxes = state["item_sizes"]  # `map_location` may have moved them.
        self._set(shape._splits, shape.numel(), None if boxes is None else boxes.cpu())


def shape_of(splits: Sequence[Tensor], numel: int, boxes: Tensor | None = None) -> RaggedShape:
    """A shape on row splits that are known to be valid, contiguous int32, and ours alone."""
    shape = RaggedShape.__new__(RaggedShape)
    shape._set(splits, numel, boxes)
    return shape


def chosen_boxes(shape: RaggedShape, indexes: Tensor) -> Tensor | None:
    return None if shape._boxes is None else gather(shape._boxes, indexes.cpu())


def shared_offsets(shape: RaggedShape) -> Tensor:
    if shape._offsets is None:
        with torch.inference_mode(False):
            shape._offsets = shape._splits[-1].long()
    return shape._offsets


def layers_of(shape: RaggedShape) -> tuple[Tensor, ...]:
    """The row splits of every axis from 1 on."""
    return shape._splits


def check_axis(axis: int, num_axes: int, lowest: int = 0, name: str = "axis") -> int:
    """The axis, counted from the start if it was negative."""
    if type(axis) is not int:
        axis = as_int(axis, name)
    counted = axis + num_axes if axis < 0 else axis
    if not lowest <= counted < num_axes:
        raise IndexError(f"{name} {axis} is out of range: it must be from {lowest} to {num_axes - 1}")
    return counted


def check_index(i: int, size: int) -> int:
    """The index, counted from the start if it was negative."""
    if isinstance(i, bool):
        raise TypeError("an index cannot be a bool")
    i = as_int(i, "an index")
    if not -size <= i < size:
        raise IndexError(f"index {i} is out of range for a size of {size}")
    return i % size


def regular_shape(sizes: Sequence[int], device: torch.device) -> RaggedShape:
    if not is_traced() and min(sizes) < 0:
        raise ValueError(f"sizes cannot be negative: {list(sizes)}")
    layers, count = [], check_size(sizes[0], "rows")
    for size in sizes[1:]:
        total = check_size(count * size, "elements")
        layers.append(count_up(count + 1, device) * (size if is_traced() or count else 0))
        count = total
    return shape_of(layers, count)


def slice_rows(shape: RaggedShape, axis: int, begin: int, end: int) -> tuple[RaggedShape, slice]:
    """Rows [begin, end) of an axis, without the axes before it, and the slice of elements that they hold."""
    layers, boxes = [], None if axis or shape._boxes is None else shape._boxes[begin:end]
    for splits in layers_of(shape)[axis:]:
        part = splits[begin : end + 1]
        ends = part[:: max(end - begin, 1)].tolist()  # Both in one read; just one if there are no rows.
        begin, end = ends[0], ends[-1]
        layers.append(part - begin)
    return shape_of(layers, end - begin, boxes), slice(begin, end)


def _checked_total(splits: Tensor) -> int:
    """The last of a caller's row splits, which must rise from 0."""
    if splits.numel() <= _FEW and (listed := splits.tolist())[:1] == [0] and listed == sorted(listed):
        return listed[-1]
    if len(splits) == 0 or splits[0] != 0:
        raise ValueError(f"row_splits[0] must be 0, but row_splits begins {splits[:1].tolist()}")
    if (decreasing := splits[1:] < splits[:-1]).any():
        i = first_true(decreasing) + 1
        raise ValueError(f"row_splits must not decrease, but row_splits[{i}] is {splits[i]}, after {splits[i - 1]}")
    return int(splits[-1])


def checked_shape(layers: Sequence[Tensor]) -> RaggedShape:
    """A shape on copies of a caller's row splits."""
    if len(layers) == 0:
        raise ValueError("a ragged shape needs at least one row_splits")
    if len(layers) == 1:
        splits = as_ints(layers[0], "row_splits").clone()
        return shape_of([splits], _checked_total(splits))
    checked = [as_ints(splits, "row_splits").clone() for splits in layers]
    totals = [_checked_total(splits) for splits in checked]
    for above, total, below in zip(checked, totals, checked[1:]):
        check_same_device(row_splits=above.device, next_row_splits=below.device)
        if total != len(below) - 1:
            raise ValueError(f"row_splits[{len(above) - 1}] is {total}, but the next axis has {len(below) - 1} rows")
    return shape_of(checked, totals[-1])


def unpickled_shape(layers: Sequence[Tensor]) -> RaggedShape:
    """With a stride of 0, four bytes of a file could ask for a copy of any size."""
    if not all(isinstance(splits, Tensor) and splits.is_contiguous() for splits in layers):
        raise ValueError("pickled row_splits must be contiguous tensors")
    return checked_shape(layers)


def shape_from_row_ids(row_ids: Tensor, num_rows: int | None = None) -> RaggedShape:
    row_ids = as_ints(row_ids, "row_ids")
    if (decreasing := row_ids < torch.cat([row_ids.new_zeros(1), row_ids])[:-1]).any():
        i = first_true(decreasing)
        raise ValueError(f"row_ids must not be negative or decrease, but row_ids[{i}] is {row_ids[i]}")
    if num_rows is None:
        num_rows = int(row_ids[-1]) + 1 if len(row_ids) else 0
    elif num_rows < 0:
        raise ValueError(f"num_rows cannot be negative, but is {num_rows}")
    check_size(num_rows + 1, "rows")
    check_range(row_ids, num_rows, "row_ids", lowest=0)
    return shape_of([splits_from_ids(row_ids, num_rows)], len(row_ids))


@operator("splits_from_lengths(Tensor lengths, str name) -> Tensor", empty_splits)
def _splits_from_lengths(lengths: Tensor, name: str) -> Tensor:
    return shape_from_lengths(lengths, name)._splits[0]


@operator("fitted_splits(Tensor splits, SymInt count) -> Tensor", lambda splits, _: splits.new_empty(splits.shape))
def fitted_splits(splits: Tensor, count: int) -> Tensor:
    """A copy of a caller's int32 row splits, which must rise from 0 to `count`."""
    if (total := _checked_total(splits)) != count:
        raise ValueError(f"the rows have {total} elements, but values has {count}")
    return splits.clone()


def shape_from_lengths(lengths: Tensor, name: str) -> RaggedShape:
    lengths = as_ints(lengths, name)
    if is_traced():
        splits = _splits_from_lengths(lengths, name)
        return shape_of([splits], total_of(splits))
    if (negative := lengths < 0).any():
        i = first_true(negative)
        raise ValueError(f"{name}[{i}] is {lengths[i]}, but a length cannot be negative")
    splits, total = splits_from_sizes(lengths)
    return shape_of([splits], total)


@eager
def create_ragged_shape2(
    row_splits: Tensor | None = None, row_ids: Tensor | None = None, cached_tot_size: int = -1
) -> RaggedShape:
    """A shape of two axes from `row_splits`, `row_ids` or both.

    `cached_tot_size`, unless it is -1, must be the number of elements.
    """
    if row_splits is not None:
        shape = checked_shape([row_splits])
        ids = None if row_ids is None else as_ints(row_ids, "row_ids")
        if ids is not None and not (len(ids) == shape.numel() and torch.equal(ids, shape.row_ids(1))):
            raise ValueError("row_splits and row_ids describe different shapes")
    elif row_ids is not None:
        shape = shape_from_row_ids(row_ids)
    else:
        raise ValueError("give row_splits, row_ids or both")
    if cached_tot_size not in (-1, shape.numel()):
        raise ValueError(f"cached_tot_size is {cached_tot_size}, but row_splits[{shape.dim0}] is {shape.numel()}")
    return shape


regular_ragged_shape = RaggedShape.regular_ragged_shape


@checked
def random_ragged_shape(
    set_row_ids: bool = False,
    min_num_axes: int = 2,
    max_num_axes: int = 4,
    min_num_elements: int = 0,
    max_num_elements: int = 2000,
) -> RaggedShape:
    """A shape for tests, drawn with torch's generator.

    It has from `min_num_axes` to `max_num_axes` axes, and from `min_num_elements` to `max_num_elements` elements. Row
    ids are made on demand, whatever `set_row_ids` says.
    """
    if not (2 <= min_num_axes <= max_num_axes and 0 <= min_num_elements <= max_num_elements):
        raise ValueError("min_num_axes must be from 2 to max_num_axes, and min_num_elements from 0 to max_num_elements")
    check_size(max_num_elements + 1, "elements")

    def draw(low: int, high: int, count: int = 1) -> Tensor:
        return torch.randint(low, high + 1, (count,), dtype=torch.int32, device="cpu")

    layers: list[Tensor] = []
    numel = count = int(draw(min_num_elements, max_num_elements))
    for _ in range(int(draw(min_num_axes, max_num_axes)) - 1):
        num_rows = int(draw(1, count // 2 + 2))
        layers.insert(0, splits_from_ids(draw(0, num_rows - 1, count).sort().values, num_rows))
        count = num_rows
    return shape_of(layers, numel)
