"""Merging and splitting axes. Values stay where they are."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from ragged.arguments import checked
from ragged.indexes import as_ints, check_same_device, count_up, first_true, gather, int_tensor
from ragged.launch import eager
from ragged.methods.base import Base
from ragged.ops.axes import unsqueezed, with_ragged_axes
from ragged.ops.join import check_same_axes
from ragged.ops.slicing import slice_each
from ragged.shape import check_axis, layers_of, shape_from_lengths, shape_of

if TYPE_CHECKING:
    from typing_extensions import Self


class Axes(Base):
    __slots__ = ()

    def remove_axis(self, axis: int) -> Self:
        """Join the rows at `axis`, which cannot be the last, with their siblings. The values are shared."""
        if check_axis(axis, self.num_axes) == self.num_axes - 1:
            raise ValueError("the last axis holds the values, and cannot be removed")
        return self._of(self._shape.remove_axis(axis), self._values)

    @checked
    def merge_axes(self, outer: int = 0, inner: int = -1) -> Any:
        """Make one axis of those from `outer` to `inner`, as `torch.flatten` does; a plain tensor if none is ragged."""
        outer, inner = check_axis(outer, self.ndim, name="outer"), check_axis(inner, self.ndim, name="inner")
        if outer > inner:
            raise ValueError(f"the outer axis, {outer}, comes after the inner one, {inner}")
        if (first_dense := outer - self.num_axes + 1) > 0:
            return self._of(self._shape, self._values.flatten(first_dense, first_dense + inner - outer))
        shape, values = with_ragged_axes(self._shape, self._values, inner + 1)
        if inner - outer == shape.num_axes - 1:
            return values
        for _ in range(inner - outer):
            shape = shape.remove_axis(outer)
        return self._of(shape, values)

    @eager
    def split_axis(self, axis: int, sizes: int | Sequence[Any] | Tensor | Base) -> Self:
        """Group the elements of `axis`, making two axes of it.

        An int for `sizes` makes groups of that size, with a shorter last one in each row. Otherwise it lists them: flat
        for axis 0, and for a later axis ragged, with a row of sizes for each row.
        """
        axis = check_axis(axis, self.ndim)
        shape, values = with_ragged_axes(self._shape, self._values, axis + 1)
        layers, count = layers_of(shape), shape.tot_size(axis)
        rows = layers[axis - 1] if axis else count_up(2, self.device) * count
        if isinstance(sizes, (int, np.integer)):
            if sizes < 1:
                raise ValueError(f"the size of a group must be 1 or more, not {sizes}")
            outer, starts = slice_each(rows, slice(None, None, sizes))
            groups = torch.cat([starts, rows[-1:]])
        else:
            outer, groups = self._groups(shape, axis, sizes)
            if (wrong := gather(groups, outer).diff() != rows.diff()).any():
                row = first_true(wrong)
                found, expected = groups[outer[row + 1]] - groups[outer[row]], rows.diff()[row]
                raise ValueError(f"the sizes add up to {found}, but axis {axis} has size {expected} in row {row}")
        above = [*layers[: axis - 1], outer] if axis else []
        return self._of(shape_of([*above, groups, *layers[axis:]], len(values)), values)

    def _groups(self, shape: Any, axis: int, sizes: Any) -> tuple[Tensor, Tensor]:
        """The row splits of the groups within rows, and of the elements within groups."""
        if axis == 0:
            sizes = as_ints(int_tensor(sizes, "sizes", self.device), "sizes")
            check_same_device(rows=self.device, sizes=sizes.device)
            return count_up(2, self.device) * len(sizes), shape_from_lengths(sizes, "sizes").row_splits(1)
        if isinstance(sizes, Tensor) and sizes.ndim < 2:
            raise ValueError(f"the sizes for axis {axis} need {axis + 1} axes, not {sizes.ndim}")
        sizes = sizes if isinstance(sizes, Base) else type(self)(sizes, device=self.device)  # type: ignore[call-arg]
        if sizes.ndim != axis + 1:
            raise ValueError(f"the sizes for axis {axis} need {axis + 1} axes, not {sizes.ndim}")
        check_same_axes(sizes.shape, shape, axis, "sizes", "the tensor")
        return sizes.row_splits(-1), shape_from_lengths(sizes.values, "sizes").row_splits(1)

    def unsqueeze(self, axis: int | None = None, *, dim: int | None = None) -> Self:
        """With a new axis of size 1 at `axis`, or at `dim`. The values are shared."""
        given = dim if axis is None else axis
        if given is None or not (axis is None or dim is None):
            raise TypeError("give one of axis and dim")
        return self._of(*unsqueezed(self._shape, self._values, check_axis(given, self.ndim + 1)))
