"""Choosing rows and elements."""

from __future__ import annotations

import numbers
import operator
from collections.abc import Iterator
from itertools import pairwise
from typing import TYPE_CHECKING, Any, overload

import numpy as np
import torch
from torch import Tensor

from ragged.arguments import checked
from ragged.indexes import (
    as_ints,
    check_range,
    check_same_device,
    count_up,
    gather,
    int_tensor,
    splits_from_sizes,
    true_positions,
)
from ragged.launch import eager
from ragged.methods.base import Base
from ragged.operators import is_traced
from ragged.ops.axes import unsqueezed, with_ragged_axes
from ragged.ops.columns import comparable, per_element
from ragged.ops.join import check_same_axes
from ragged.ops.slicing import pick_each, slice_each, within_rows
from ragged.rows import take_rows
from ragged.rules import along
from ragged.shape import check_axis, check_index, chosen_boxes, layers_of, regular_shape, shape_of, slice_rows

if TYPE_CHECKING:
    from typing_extensions import Self


def _lists_indexes(key: Any) -> bool:
    """Whether a key is a list, a range, an array or a tensor of indexes, rather than a single one."""
    return isinstance(key, (list, range)) or getattr(key, "ndim", 0) > 0


def _dense_index(tensor: Tensor, dim: int, keys: list[Any]) -> Tensor:
    """Apply keys from a dimension on. A slice may step backward, which torch's cannot."""
    for key in keys:
        ndim = tensor.ndim
        if isinstance(key, slice) and (key.step or 1) < 0:
            size = tensor.size(dim)
            chosen = range(size)[key]
            tensor, key = tensor.flip(dim), slice(size - 1 - chosen.start, size - 1 - chosen.stop, -chosen.step)
        elif _lists_indexes(key) or isinstance(key, tuple):
            listed = int_tensor(key, "indexes", torch.device("cpu"))
            if listed.dtype not in (torch.bool, torch.uint8):  # Torch takes both as masks.
                check_range(listed.flatten().long(), tensor.size(dim), "indexes", lowest=-tensor.size(dim))
        tensor = tensor[(*[slice(None)] * dim, key)]
        dim += tensor.ndim >= ndim
    return tensor


class Indexing(Base):
    __slots__ = ()

    @overload
    def index(self, indexes: Base) -> Self: ...
    @overload
    def index(self, indexes: Tensor, axis: int, need_value_indexes: bool = False) -> tuple[Self, Any]: ...
    @checked
    def index(self, indexes: Any, axis: int = 0, need_value_indexes: bool = False) -> Any:
        """Select by `indexes`, in k2's manner.

        A tensor selects elements of `axis`, as for `RaggedShape.index`. The result is then a pair: the new tensor and,
        with `need_value_indexes`, each value's old position. A ragged tensor gives one result, with a row in the place
        of each index.
        """
        if isinstance(indexes, Base):
            rows = self._take(indexes.values)
            return self._of(indexes.shape.compose(rows.shape), rows.values)
        if axis == 0 and not need_value_indexes:
            return self._take(indexes), None
        shape, positions = self._shape.index(axis, indexes)
        assert positions is not None
        return self._of(shape, gather(self._values, positions)), positions if need_value_indexes else None

    def _take(self, indexes: Tensor) -> Self:
        indexes = as_ints(indexes, "indexes")
        if indexes.device != self._values.device:
            check_same_device(rows=self.device, indexes=indexes.device)
        layers, values = take_rows(layers_of(self._shape), self._values, indexes)
        return self._of(shape_of(layers, values.shape[0], chosen_boxes(self._shape, indexes)), values)

    def _keep(self, axis: int, splits: Tensor | None, positions: Tensor) -> Any:
        """Keep the elements of an inner axis at `positions`, in rows of `splits`; with None, one for each row."""
        layers = layers_of(self._shape)
        below, values = take_rows(layers[axis:], self._values, positions)
        new_layers = [*layers[: axis - 1], *([] if splits is None else [splits]), *below]
        return self._of(shape_of(new_layers, values.shape[0]), values) if new_layers else values

    @checked
    def arange(self, axis: int, begin: int, end: int) -> Self:
        """The rows of `axis` from `begin` up to `end`, as a view without the axes before it."""
        axis = check_axis(axis, self.num_axes - 1)
        if not 0 <= begin <= end <= self.tot_size(axis):
            raise IndexError(f"[{begin}, {end}) is out of range for axis {axis}, of size {self.tot_size(axis)}")
        shape, elements = slice_rows(self._shape, axis, begin, end)
        return self._of(shape, self._values[elements])

    @checked
    def masked_select(self, mask: Base | Tensor) -> Self:
        """Keep the elements where `mask` holds; rows stay, even if emptied.

        The mask is ragged, with this shape or its leading axes, or a plain tensor with an entry per element.
        """
        tensor, flat = self, mask.values if isinstance(mask, Base) else mask
        axis = self.num_axes - 1
        if flat.dtype is not torch.bool:
            raise TypeError(f"a mask must be of bools, not {flat.dtype}")
        if isinstance(mask, Base):
            if mask.ndim > self.ndim:
                raise IndexError(f"the mask has {mask.ndim} axes, but the tensor has only {self.ndim}")
            shape, flat = with_ragged_axes(mask.shape, flat, mask.ndim)
            tensor, axis = self._of(*with_ragged_axes(self._shape, self._values, mask.ndim)), mask.ndim - 1
            check_same_axes(shape, tensor.shape, axis + 1, "the mask", "the tensor")
        elif flat.shape != (self._shape.numel(),):
            raise IndexError(
                f"the mask needs an entry for each of {self._shape.numel()} elements, not {list(flat.shape)}"
            )
        if flat.device != self._values.device:
            check_same_device(rows=self.device, mask=flat.device)
        return tensor._keep_marked(axis, flat)

    def _keep_marked(self, axis: int, marks: Tensor) -> Self:
        splits, positions = self.row_splits(axis), true_positions(marks)
        if is_traced() or 20 * splits.numel() < marks.numel() + 2000:  # A search a row is less work than a count.
            return self._keep(axis, torch.searchsorted(positions, splits, out_int32=True), positions)
        return self._keep(axis, gather(splits_from_sizes(marks)[0], splits), positions)

    def _without(self, unwanted: Tensor) -> Self:
        if unwanted.ndim > 1:
            return self.masked_select(self._of(self._shape, ~unwanted))
        return self._keep_marked(self.num_axes - 1, ~unwanted)

    @checked
    def remove_values_eq(self, target: float) -> Self:
        """Without the elements that equal `target`. Rows stay, even if emptied."""
        return self._without(operator.eq(*comparable(self._values, target)))

    @checked
    def remove_values_leq(self, cutoff: float) -> Self:
        """Without the elements that are at most `cutoff`. Rows stay, even if emptied."""
        if self.dtype.is_complex:
            raise TypeError("complex values cannot be compared with a cutoff")
        return self._without(operator.le(*comparable(self._values, cutoff)))

    def gather(self, indexes: Base | int | None = None, index: Base | None = None, *, dim: int | None = None) -> Self:
        """From each innermost row, the elements that the same row of `indexes` lists; negative counts from the end.

        torch's form, with a `dim` and then a ragged `index`, also picks along a dense dimension.
        """
        if index is None:
            return self._gather_in_rows(indexes)
        return along.gathered(torch.gather, self, indexes if dim is None else dim, index)

    def _gather_in_rows(self, indexes: Any) -> Self:
        if not isinstance(indexes, Base):
            raise TypeError(f"indexes must be a RaggedTensor, not {type(indexes).__name__}")
        if indexes.num_axes != self.num_axes or indexes.ndim not in (self.num_axes, self.ndim):
            raise ValueError(f"indexes needs {self.num_axes} axes, as the tensor has, but has {indexes.ndim}")
        check_same_axes(indexes.shape, self._shape, self.num_axes - 1, "indexes", "the tensor")
        flat = as_ints(indexes.values.flatten(), "indexes").view(indexes.values.shape)
        positions = within_rows(self._splits, per_element(indexes.row_ids(-1), flat), flat)
        values = gather(self._values, positions) if flat.ndim == 1 else self._values.gather(0, positions.long())
        return self._of(indexes.shape, values)

    def __iter__(self) -> Iterator[Any]:
        if self.num_axes == 2:
            return (self._values[begin:end] for begin, end in pairwise(self._splits.tolist()))
        return (self._item(i) for i in range(self.dim0))

    def _item(self, i: int) -> Any:
        if len(self._shape._splits) == 1:
            begin, end = self._splits[i : i + 2].tolist()
            return self._values[begin:end]
        shape, elements = slice_rows(self._shape, 0, i, i + 1)
        if shape._boxes is not None:
            return self._values[elements].unflatten(0, shape._boxes[0].tolist())
        return self._of(shape.remove_axis(0), self._values[elements])

    def __getitem__(self, key: Any) -> Any:
        """Select by `key` as in NumPy, except that in an integer tensor -1 gives an empty row, as it does in k2.

        An int, or a slice with no step, gives a view. Past axis 0, ints and slices apply to every row, and a slice's
        bounds may be vectors, with one for each row. A ragged mask is `masked_select`, and ragged indexes are `index`.
        """
        if type(key) is int:
            return self._row_at(key)
        if isinstance(key, Tensor) and key.ndim:
            return self._take(
                self._marked(key) if key.dtype is torch.bool else key.to(self.device) if key.is_cpu else key
            )
        if isinstance(key, Base):
            return self.masked_select(key) if key.dtype is torch.bool else self.index(key)
        if isinstance(key, tuple) or key is None or key is Ellipsis:
            return self._along_axes(key if isinstance(key, tuple) else (key,))
        return self._rows_at(key)

    @eager
    def _row_at(self, key: Any) -> Any:
        return self._item(check_index(key, self._shape._sizes[0]))

    @eager
    def _rows_at(self, key: Any) -> Any:
        """By an int, a slice or a list, all of which are read on the host."""
        if isinstance(key, slice):
            rows = range(self.dim0)[key]
            if rows.step == 1 or len(rows) < 2:
                return self.arange(0, *([rows.start, rows.start + len(rows)] if rows else [0, 0]))
            return self._take(count_up(len(rows), self.device) * rows.step + rows.start)
        return self._take(self._listed(key)) if _lists_indexes(key) else self._row_at(key)

    @eager
    def __setitem__(self, key: Any, value: Any) -> None:
        """Write `value`, a number or values shaped as `self[key]`, in place. It costs a pass over the whole tensor."""
        values = self._values
        chosen = self._of(self._shape, torch.arange(values.numel(), device=self.device).view(values.shape))[key]
        if isinstance(value, Base):
            if not (isinstance(chosen, Base) and value.shape == chosen.shape):
                raise ValueError("the value must have the shape of what the key selects")
            value = value.values
        positions = chosen.values if isinstance(chosen, Base) else chosen
        if isinstance(value, Tensor):
            sizes = zip(reversed(value.shape), reversed(positions.shape))
            if value.shape[: -positions.ndim or None].numel() > 1 or any(n not in (1, m) for n, m in sizes):
                raise ValueError(
                    f"the value has the shape {list(value.shape)}, but the key selects {list(positions.shape)}"
                )
            if not torch.can_cast(value.dtype, values.dtype):
                raise TypeError(f"the value is {value.dtype}, which cannot be stored as {values.dtype}")
            value = value.to(values.device, values.dtype)  # Torch too copies a slice's value from another device.
        elif not isinstance(value, (numbers.Number, np.bool_)):
            raise TypeError(f"the value must be a number, a tensor or a RaggedTensor, not {type(value).__name__}")
        if positions.numel():
            values[torch.unravel_index(positions, values.shape)] = value

    def _marked(self, mask: Tensor) -> Tensor:
        if mask.shape != (self.dim0,):
            raise IndexError(f"a mask of rows needs an entry for each of {self.dim0}, not the shape {list(mask.shape)}")
        return true_positions(mask).to(self.device)

    def _listed(self, key: Any) -> Tensor:
        indexes = int_tensor(np.array(key), "indexes", self.device)
        if indexes.dtype is torch.bool:
            return self._marked(indexes)
        indexes = as_ints(indexes if len(key) and indexes.is_floating_point() else indexes.long(), "indexes")
        check_range(indexes, self.dim0, "indexes", lowest=-self.dim0)
        return indexes.where(indexes >= 0, indexes + self.dim0)

    def _along_axes(self, given: tuple[Any, ...]) -> Any:
        keys = [key for key in given if key is not Ellipsis]
        missing = self.ndim - sum(key is not None for key in keys)
        if missing < 0 or len(given) - len(keys) > 1:
            raise IndexError(f"too many indexes for a ragged tensor of {self.ndim} axes")
        at = next((i for i, key in enumerate(given) if key is Ellipsis), len(keys))
        keys[at:at] = [slice(None)] * missing
        if sum(map(_lists_indexes, keys)) > 1:
            raise IndexError("only one axis at a time can take a list or a tensor of indexes")
        result: Any = self
        axis = 0
        for i, key in enumerate(keys):
            if isinstance(result, Tensor):
                return _dense_index(result, axis, keys[i:])
            if axis >= result.num_axes:
                return self._of(result.shape, _dense_index(result.values, axis - result.num_axes + 1, keys[i:]))
            ndim, result = result.ndim, result._along_axis(axis, key)
            axis += result.ndim >= ndim
        return result

    def _along_axis(self, axis: int, key: Any) -> Any:
        if key is None:
            return self._of(*unsqueezed(self._shape, self._values, axis))
        if isinstance(key, slice) and key.start is None and key.stop is None and key.step is None:
            return self
        if axis == 0:
            return self[key]
        if isinstance(key, slice):
            return self._keep(axis, *slice_each(self.row_splits(axis), key))
        if _lists_indexes(key):
            chosen = as_ints(torch.as_tensor(key, device=self.device), f"the indexes for axis {axis}")
            rows = regular_shape((self.tot_size(axis - 1), len(chosen)), self.device)
            positions = within_rows(self.row_splits(axis), rows.row_ids(1), chosen.repeat(rows.dim0))
            return self._keep(axis, rows.row_splits(1), positions)
        return self._keep(axis, None, pick_each(self.row_splits(axis), key, axis))
