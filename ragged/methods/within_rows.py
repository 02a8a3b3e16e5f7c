"""Operations within the innermost rows. Each column of the dense dimensions is treated on its own."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, cast, overload

import torch
from torch import Tensor

from ragged.arguments import checked
from ragged.indexes import (
    MAX_ELEMENTS,
    as_ints,
    check_same_device,
    count_up,
    empty_ints,
    gather,
    int_tensor,
    needs_grad,
    ranges,
)
from ragged.launch import eager
from ragged.methods.base import Base, Sorted
from ragged.operators import is_transformed
from ragged.ops import reduce, unique
from ragged.ops.columns import KERNEL_DTYPES, as_real, per_element, widened
from ragged.ops.scan import cumsum_rows
from ragged.ops.softmax import softmax_rows
from ragged.ops.sort import sort_in_place, sort_rows
from ragged.rows import locate_rows, take_rows
from ragged.rules import along
from ragged.shape import layers_of, shape_from_lengths, shape_of

if TYPE_CHECKING:
    from typing_extensions import Self

    from ragged.tensor import RaggedTensor


def _sorted(values: Base, indices: Tensor) -> Sorted:
    rows = cast("RaggedTensor", values)  # The one subclass of the classes of methods.
    return Sorted(rows, rows._of(rows._shape, indices))


class WithinRows(Base):
    """With no `dim`, these work along the last ragged axis. Along any other they are torch's functions."""

    __slots__ = ()

    @checked
    def log_softmax(self, dim: int | None = None, dtype: torch.dtype | None = None) -> Self:
        """The log-softmax of each innermost row, or along `dim`, in `dtype` if that is given.

        A row of -inf stays so, with a zero gradient.
        """
        if dtype is None and self._is_innermost(dim):
            return self._of(self._shape, softmax_rows(self._splits, self._values, logs=True))
        return along.softmax(torch.log_softmax, self, self._dim_or_innermost(dim), dtype)

    @checked
    def softmax(self, dim: int | None = None, dtype: torch.dtype | None = None) -> Self:
        """The softmax of each innermost row, or along `dim`, in `dtype` if that is given.

        A row of -inf gives zeros, with a zero gradient.
        """
        if dtype is None and self._is_innermost(dim):
            return self._of(self._shape, softmax_rows(self._splits, self._values, logs=False))
        return along.softmax(torch.softmax, self, self._dim_or_innermost(dim), dtype)

    @checked
    def normalize(self, use_log: bool) -> Self:
        """`log_softmax`, or without `use_log` each row over its sum. A row whose sum is 0 or infinite stays."""
        if use_log:
            return self.log_softmax()
        values = as_real(self._values)
        wide = values if values.is_complex() else widened(values)
        sums = reduce.sum_rows(self._splits, wide)
        divisors = reduce.spread(sums.masked_fill((sums == 0) | sums.isinf(), 1), self._splits, wide.size(0))
        return self._of(self._shape, (wide / divisors).to(values.dtype))

    @checked
    def cumsum(self, dim: int | None = None, *, exclusive: bool = False, dtype: torch.dtype | None = None) -> Self:
        """Running sums within each innermost row, or along `dim`, in `dtype` if that is given.

        `exclusive`, within innermost rows, leaves each element out of its own sum.
        """
        if self._is_innermost(dim):
            sums = cumsum_rows(self._splits, self._values if dtype is None else self._values.to(dtype), exclusive)
            return self._of(self._shape, sums if dtype is None else sums.to(dtype))
        if exclusive:
            raise ValueError(f"exclusive sums run along the last ragged axis, but dim is {dim}")
        return along.scan(torch.cumsum, self, dim, dtype=dtype)

    @checked
    def sort(self, dim: int | None = None, descending: bool = False, stable: bool = True) -> Sorted:
        """Sort each innermost row, or along `dim`, rising unless `descending`. NaN is largest. Always `stable`."""
        if dim is not None and not self._is_innermost(dim):
            return along.sort(torch.sort, self, dim, descending)
        values, order = sort_rows(self._splits, self._values, descending)
        starts = ranges(self._splits, values.size(0), self._splits, 0)
        return _sorted(self._of(self._shape, values), order - per_element(starts, order))

    @eager
    def sort_(self, descending: bool = False, need_new2old_indexes: bool = False) -> Tensor | None:
        """Sort each innermost row in place, rising unless `descending`.

        With `need_new2old_indexes`, returns the position in `values` that each came from.
        """
        values = self._values
        order: Tensor | None
        is_plain = values.ndim == 1 and values.dtype in KERNEL_DTYPES and values.is_contiguous() and not values.is_neg()
        if is_plain and not (needs_grad(values) or is_transformed()):
            order = empty_ints(values.numel(), values.device) if need_new2old_indexes else None
            torch.autograd.graph.increment_version(values)
            sort_in_place(self._splits, values, descending, order)
        else:
            ordered, order = sort_rows(self._splits, values.clone(), descending)
            values.copy_(ordered)
        return order if need_new2old_indexes else None

    @checked
    def topk(self, k: int, dim: int | None = None, largest: bool = True, sorted: bool = True) -> Sorted:
        """The `k` `largest` of each innermost row, or else the smallest, in order. A shorter row gives what it has.

        `dim` may name a dense dimension instead. The result is always `sorted`.
        """
        if k < 0:
            raise ValueError(f"k cannot be negative, but is {k}")
        if dim is not None and not self._is_innermost(dim):
            return along.topk(torch.topk, self, k, dim, largest)
        return self._top_of_rows(k, largest)

    def _top_of_rows(self, k: int, largest: bool) -> Sorted:
        ordered, order = sort_rows(self._splits, self._values, largest)
        starts, splits, total = locate_rows(self._splits, None, min(k, MAX_ELEMENTS))
        positions = ranges(splits, total, starts, 1)
        values = self._with_rows(splits, gather(ordered, positions))
        indices = gather(order, positions).sub_(per_element(ranges(splits, total, starts, 0), order))
        return _sorted(values, indices)

    def reverse(self) -> Self:
        """With each innermost row back to front."""
        positions = ranges(self._splits, self._values.size(0), self._splits[1:] - 1, -1)
        return self._of(self._shape, gather(self._values, positions))

    @eager
    def tile(self, times: int | Sequence[int] | Tensor) -> Self:
        """Repeat each innermost row end to end. `times` is one number, or one for each row."""
        num_rows, device = self._shape.tot_size(-2), self.device
        times = int_tensor(times, "times", device)
        if times.ndim == 0:
            times = times.expand(num_rows)
        check_same_device(rows=device, times=times.device)
        if len(as_ints(times, "times")) != num_rows:
            raise ValueError(f"times needs an entry for each of {num_rows} rows, but has {len(times)}")
        copies = shape_from_lengths(times, "times")
        (splits,), values = take_rows([self._splits], self._values, copies.row_ids(1))
        return self._with_rows(gather(splits, copies.row_splits(1)), values)

    @overload
    def unique_values(self, return_counts: Literal[False] = False) -> Self: ...
    @overload
    def unique_values(self, return_counts: Literal[True]) -> tuple[Self, Self]: ...
    @eager
    def unique_values(self, return_counts: bool = False) -> Self | tuple[Self, Self]:
        """The distinct elements of each row, in order; with `return_counts`, also how often each occurs."""
        keys = self._values.detach()
        splits, firsts, counts = unique.first_of_each(
            self._splits, keys if keys.ndim == 1 else unique.rank_elements(keys)
        )
        distinct = self._with_rows(splits, gather(self._values, firsts))
        return (distinct, distinct.with_values(counts)) if return_counts else distinct

    @eager
    def unique(
        self, need_num_repeats: bool = False, need_new2old_indexes: bool = False
    ) -> tuple[Self, Self | None, Tensor | None]:
        """The distinct innermost rows among their siblings, shorter ones first and then in dictionary order.

        Returns those and two more, each None unless asked for. `need_num_repeats` gives how often each occurs, as
        [parent][row], and `need_new2old_indexes` the first row that equals each.
        """
        *above, last = layers_of(self._shape)
        parents = above[-1] if above else count_up(2, self.device) * self.dim0
        ranks = unique.rank_rows(last, unique.rank_elements(self._values.detach()))
        splits, firsts, counts = unique.first_of_each(parents, ranks)
        (new_last,), values = take_rows([last], self._values, firsts)
        layers = [*above[:-1], splits] if above else []
        repeats = self._of(shape_of(layers or [splits], len(counts)), counts) if need_num_repeats else None
        return (
            self._of(shape_of([*layers, new_last], len(values)), values),
            repeats,
            firsts if need_new2old_indexes else None,
        )
