"""A ragged shape with a value for each element."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any, overload

import torch
from torch import Tensor

from ragged import reduce, text
from ragged.indexes import check_same_device, count_up, gather, index_select, splits_from_sizes, true_positions
from ragged.join import cat_shapes
from ragged.launch import eager
from ragged.shape import RaggedShape, check_axis, check_index, layers_of, regular_shape, shape_of, slice_rows


class RaggedTensor:
    """Rows of different lengths, nested to any depth and stored end to end in `values`.

    Build one from nested lists, from their text, from a dense tensor, or from a shape and values.
    Whole numbers become int32 and others float32. Reductions run over the last axis.

    >>> rows = RaggedTensor([[1, 2], [], [3]])
    >>> rows.values.tolist(), rows.sum().tolist()
    ([1, 2, 3], [3, 0, 3])
    """

    __slots__ = ("_shape", "_values")
    _shape: RaggedShape
    _values: Tensor

    def __init__(
        self,
        data: Any = None,
        dtype: Any = None,
        device: torch.device | str | None = None,
        *,
        shape: RaggedShape | None = None,
        value: Tensor | None = None,
        s: str | None = None,
        tensor: Tensor | None = None,
    ) -> None:
        data = next((given for given in (data, shape, s, tensor) if given is not None), None)
        if isinstance(data, RaggedShape):
            self._shape, self._values = data, _checked_values(data, dtype if value is None else value)
        elif isinstance(data, Tensor):
            if data.ndim < 2:
                raise ValueError(f"a ragged tensor needs two axes or more, but this tensor has {data.ndim}")
            self._values = data.flatten().to(device=device, dtype=dtype)
            self._shape = regular_shape(data.shape, self._values.device)
        elif isinstance(data, (str, list, tuple)):
            layers, items = text.flatten(text.parse(data, text.read_number) if isinstance(data, str) else list(data))
            self._values = _tensor_of(items, dtype, device or "cpu")
            splits = [torch.tensor(layer, dtype=torch.int32, device=self._values.device) for layer in layers]
            self._shape = shape_of(splits, len(items))
        else:
            raise TypeError(f"a RaggedTensor takes lists, text, a tensor, or a shape and values; not {type(data)}")

    @property
    def shape(self) -> RaggedShape:
        return self._shape

    @property
    def values(self) -> Tensor:
        """The storage itself: writing to it changes the ragged tensor."""
        return self._values

    @property
    def dim0(self) -> int:
        return self._shape.dim0

    @property
    def num_axes(self) -> int:
        return self._shape.num_axes

    @property
    def dtype(self) -> torch.dtype:
        return self._values.dtype

    @property
    def device(self) -> torch.device:
        return self._values.device

    @property
    def is_cuda(self) -> bool:
        return self._values.is_cuda

    @property
    def grad(self) -> Tensor | None:
        return self._values.grad

    @property
    def requires_grad(self) -> bool:
        return self._values.requires_grad

    @requires_grad.setter
    def requires_grad(self, requires_grad: bool) -> None:
        self._values.requires_grad_(requires_grad)

    def requires_grad_(self, requires_grad: bool = True) -> RaggedTensor:
        self.requires_grad = requires_grad
        return self

    def numel(self) -> int:
        return self._shape.numel()

    def tot_size(self, axis: int) -> int:
        return self._shape.tot_size(axis)

    def tolist(self) -> list[Any]:
        return self._nest(self._values.tolist())

    def to(
        self, device: torch.device | str | torch.dtype | None = None, dtype: torch.dtype | None = None
    ) -> RaggedTensor:
        if isinstance(device, torch.dtype):
            device, dtype = None, device
        values = self._values.to(device=device, dtype=dtype)
        return self if values is self._values else RaggedTensor(self._shape.to(values.device), values)

    def clone(self) -> RaggedTensor:
        return RaggedTensor(self._shape, self._values.clone())

    def detach(self) -> RaggedTensor:
        return RaggedTensor(self._shape, self._values.detach())

    @overload
    def index(self, indexes: RaggedTensor) -> RaggedTensor: ...
    @overload
    def index(self, indexes: Tensor, axis: int, need_value_indexes: bool = False) -> tuple[RaggedTensor, Any]: ...
    @eager
    def index(self, indexes: Any, axis: int = 0, need_value_indexes: bool = False) -> Any:
        """With a tensor, `RaggedShape.index` and the values to match. With a ragged tensor, a row for each index."""
        if isinstance(indexes, RaggedTensor):
            rows = self[indexes.values]
            return RaggedTensor(indexes.shape.compose(rows.shape), rows.values)
        shape, positions = self._shape.index(axis, indexes)
        assert positions is not None
        return RaggedTensor(shape, gather(self._values, positions)), positions if need_value_indexes else None

    def arange(self, axis: int, begin: int, end: int) -> RaggedTensor:
        """Rows [begin, end) of an axis, as a view without the axes before it."""
        axis = check_axis(axis, self.num_axes - 1)
        if not 0 <= begin <= end <= self.tot_size(axis):
            raise IndexError(f"[{begin}, {end}) is out of range for axis {axis}, of size {self.tot_size(axis)}")
        shape, elements = slice_rows(self._shape, axis, begin, end)
        return RaggedTensor(shape, self._values[elements])

    def remove_axis(self, axis: int) -> RaggedTensor:
        """Join the rows at an axis, which cannot be the last, with their siblings."""
        if check_axis(axis, self.num_axes) == self.num_axes - 1:
            raise ValueError("the last axis holds the values, and cannot be removed")
        return RaggedTensor(self._shape.remove_axis(axis), self._values)

    def remove_values_eq(self, target: float) -> RaggedTensor:
        return keep_values(self, self._values != target)

    def remove_values_leq(self, cutoff: float) -> RaggedTensor:
        return keep_values(self, ~(self._values <= cutoff))

    @eager
    def sum(self, initial_value: float = 0) -> Tensor:
        sums = reduce.sum_rows(self._shape.row_splits(-1), self._values)
        return (sums + initial_value).to(sums.dtype) if initial_value else sums

    @eager
    def logsumexp(self, initial_value: float = -math.inf) -> Tensor:
        """A row that is empty or all -inf gives -inf, and a zero gradient."""
        return reduce.logsumexp_rows(self._shape.row_splits(-1), self._values, initial_value)

    @eager
    def max(self, initial_value: float | None = None) -> Tensor:
        """An empty row gives `initial_value`, or else the lowest finite number of the dtype."""
        return reduce.extreme_rows(self._shape.row_splits(-1), self._values, True, initial_value)

    @eager
    def min(self, initial_value: float | None = None) -> Tensor:
        """An empty row gives `initial_value`, or else the highest finite number of the dtype."""
        return reduce.extreme_rows(self._shape.row_splits(-1), self._values, False, initial_value)

    @eager
    def argmax(self, initial_value: float | None = None) -> Tensor:
        """Positions in `values`: the last of a tie, and -1 for a row that is empty, -inf or below `initial_value`."""
        positions = reduce.locate_extremes(self._shape.row_splits(-1), self._values, largest=True)
        floor = reduce.finite_bound(self.dtype, largest=True) if initial_value is None else initial_value
        return positions.masked_fill_(gather(self._values.detach(), positions) < floor, -1)

    @staticmethod
    @eager
    def cat(srcs: Sequence[RaggedTensor], axis: int) -> RaggedTensor:
        """Concatenate along an axis. The axes before it must be the same in every input."""
        shape, order = cat_shapes([src.shape for src in srcs], axis)
        values = torch.cat([src.values for src in srcs])
        return RaggedTensor(shape, values if order is None else gather(values, order))

    def __len__(self) -> int:
        return self.dim0

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Any]:
        return (self[i] for i in range(self.dim0))

    def __getitem__(self, key: int | slice | Tensor) -> Any:
        """One row, as a view (a plain tensor if it has one axis); a slice of rows; or the rows in a tensor."""
        if isinstance(key, Tensor) and key.ndim > 0:
            return self.index(key, 0)[0]
        if isinstance(key, slice):
            rows = range(self.dim0)[key]
            if rows.step != 1:
                return self[count_up(len(rows), self.device) * rows.step + rows.start]
            return self.arange(0, rows.start, rows.start + len(rows))
        i = check_index(key, self.dim0)  # type: ignore[arg-type]
        row = self.arange(0, i, i + 1)
        return row.values if self.num_axes == 2 else row.remove_axis(0)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, RaggedTensor):
            return NotImplemented
        return self._shape == other._shape and torch.equal(self._values, other._values)

    def __getstate__(self) -> dict[str, Any]:
        return {"version": 1, "shape": self._shape, "values": self._values}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._shape, self._values = state["shape"], _checked_values(state["shape"], state["values"])

    def to_str_simple(self) -> str:
        return self._format(indent=None)

    def __repr__(self) -> str:
        return self._format(indent=len("RaggedTensor("))

    def _nest(self, items: list[Any]) -> list[Any]:
        return text.nest([splits.tolist() for splits in layers_of(self._shape)], items)

    def _format(self, indent: int | None) -> str:
        items = [f"{item:g}" if isinstance(item, float) else str(item) for item in self._values.tolist()]
        device = f", device='{self.device}'" if self.is_cuda else ""
        return f"RaggedTensor({text.listed(self._nest(items), indent)}{device}, dtype={self.dtype})"


def _checked_values(shape: RaggedShape, values: Any) -> Tensor:
    if not isinstance(values, Tensor):
        raise TypeError(f"a shape must come with a tensor of values, not {type(values)}")
    if values.shape != (shape.numel(),):
        raise ValueError(f"the shape has {shape.numel()} elements, but the values have the shape {list(values.shape)}")
    check_same_device(shape=shape.device, values=values.device)
    return values


def _tensor_of(items: list[Any], dtype: torch.dtype | None, device: torch.device | str) -> Tensor:
    values = torch.tensor(items, dtype=dtype, device=device)
    if dtype is None and (not items or values.dtype == torch.int64) and (values == values.int()).all():
        return values.int()
    return values


@eager
def keep_values(rows: RaggedTensor, keep: Tensor) -> RaggedTensor:
    """The elements marked in `keep`, in rows that stay even where they are left empty."""
    kept_before, total = splits_from_sizes(keep)
    *above, last = layers_of(rows.shape)
    return RaggedTensor(shape_of([*above, gather(kept_before, last)], total), gather(rows.values, true_positions(keep)))


def index(src: Tensor, indexes: RaggedTensor, default_value: float | None = None) -> RaggedTensor:
    """`src[i]` in the place of each index i, and `default_value` (or 0) in the place of -1."""
    return RaggedTensor(indexes.shape, index_select(src, indexes.values, default_value or 0))


def index_and_sum(src: Tensor, indexes: RaggedTensor) -> Tensor:
    """The sum of `src` over each row of indexes, in which -1 counts for nothing."""
    return index(src, indexes).sum()


cat = RaggedTensor.cat
create_ragged_tensor = RaggedTensor
