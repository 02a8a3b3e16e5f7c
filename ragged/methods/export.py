"""From a ragged tensor to other layouts. `ragged.create` has the way back."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence

from ragged.arguments import as_int, checked
from ragged.indexes import as_ints, check_range, first_true, gather
from ragged.launch import eager
from ragged.layouts import columnar, items, packed, padded
from ragged.methods.base import Base
from ragged.methods.indexing import Indexing
from ragged.ops.axes import unsqueezed
from ragged.ops.join import cat_shapes, check_same_axes
from ragged.ops.sort import sort_rows
from ragged.rules import reshaping
from ragged.shape import shared_offsets


def _lengths(length: Any) -> list[int | None]:
    listed = length if isinstance(length, (list, tuple)) else [length]
    return [each if each is None or isinstance(each, int) else as_int(each, "length") for each in listed]


class Export(Indexing):
    __slots__ = ()

    def _check_two_axes(self, operation: str) -> None:
        if self.num_axes != 2:
            raise ValueError(f"{operation} needs 2 axes, not {self.num_axes}; merge_axes joins the others")

    @checked
    def unbind(self, dim: int = 0) -> list[Any]:
        """A view of each item: a plain tensor where it is rectangular, and otherwise a ragged one.

        A dense `dim` gives a ragged view for each of its entries instead.
        """
        return self._items() if dim in (0, -self.ndim) else list(reshaping.unbind(torch.unbind, self, dim))

    @eager
    def _items(self) -> list[Any]:
        views = items.split_items(self._shape, self._values)
        return [self[i] if view is None else view for i, view in enumerate(views)]

    @eager
    def map(self, function: Callable[[Any], Any], batched: bool = True) -> Any:
        """Apply `function` to each item of `unbind`, and join the results; scalars give a plain tensor.

        Items of one shape go through `torch.vmap` in a single call. If the function will not, say because it branches
        on values, it is called again for one item at a time, as it always is without `batched`. So it must have no side
        effects.
        """
        results = items.map_items(function, self.unbind(), batched)
        if not results:
            return self
        if not all(isinstance(result, (Tensor, Base)) for result in results):
            raise TypeError("the function must return a tensor or a RaggedTensor for every item")
        if all(isinstance(result, Tensor) and result.ndim == 0 for result in results):
            return torch.stack(results)
        if not any(isinstance(result, Base) for result in results):
            return self._of(*items.join_items(results, None, self.num_axes - 1))
        num_axes = max(result.num_axes for result in results if isinstance(result, Base))
        parts = [
            unsqueezed(result.shape, result.values, 0)
            if isinstance(result, Base)
            else items.join_items([result], num_axes)
            for result in results
        ]
        if len({shape.num_axes for shape, _ in parts}) > 1:
            raise ValueError("the function must return the same number of ragged axes for every item")
        return self._of(cat_shapes([shape for shape, _ in parts]), torch.cat([values for _, values in parts]))

    def _multiples(self, multiple_of: Any) -> list[int]:
        if isinstance(multiple_of, (list, tuple)):
            return [as_int(each, "multiple_of") for each in multiple_of]
        multiple_of = as_int(multiple_of, "multiple_of")
        shape, inner = self._shape, [multiple_of] * (self.num_axes - 2)
        is_deep = inner and multiple_of > 1 and self.ndim > 3
        has_channels = is_deep and shape.tot_size(1) == shape.dim0 * shape.max_size(1)
        return [1 if has_channels else multiple_of, *inner]

    @checked
    def to_padded(
        self,
        padding_value: float = 0,
        multiple_of: int | Sequence[int] = 1,
        batch_first: bool = True,
        side: str = "right",
        *,
        length: int | Sequence[int | None] | None = None,
    ) -> Tensor:
        """A dense tensor with every ragged axis as long as its longest row; a view if nothing needs padding.

        `padding_value` fills the `side`, "right" or "left". Without `batch_first`, the first two dimensions trade
        places. `multiple_of` rounds the sizes up. A sequence gives a number for each axis after 0. One number spares
        the channels of images: a first dimension, of three or more, that every item shares.

        `length` fixes the size of axis 1, or as a sequence that of each ragged axis, with None for "the longest". A
        longer row is an error: cut it first, with `x[:, :length]`.
        """
        multiples = self._multiples(multiple_of)
        return padded.pad(self._shape, self._values, padding_value, multiples, batch_first, side, _lengths(length))

    @checked
    def to_mask(
        self,
        multiple_of: int | Sequence[int] = 1,
        batch_first: bool = True,
        side: str = "right",
        *,
        length: int | Sequence[int | None] | None = None,
    ) -> Tensor:
        """True where the padded tensor holds an element, over the ragged axes. `~mask` is a key padding mask.

        The arguments are as for `to_padded`.
        """
        multiples = self._multiples(multiple_of)
        dense = self._values.shape[1:][: max(len(multiples) - self.num_axes + 1, 0)]  # Those that get padded.
        marks = torch.ones((self._values.size(0), *dense), dtype=torch.bool, device=self.device)
        return padded.pad(self._shape, marks, False, multiples, batch_first, side, _lengths(length))

    @eager
    def pad(self, mode: str, padding_value: float, pad_left: bool = False) -> Tensor:
        """k2's padding, always a copy. `mode` is "constant", or "replicate" to repeat each row's nearest value.

        `padding_value` is the constant, and also fills empty rows. `pad_left` pads before the rows.
        """
        if mode == "replicate":
            self._check_two_axes("padding by replication")
            return padded.pad_by_repeating(self._shape, self._values, padding_value, pad_left)
        if mode != "constant":
            raise ValueError(f"mode must be 'constant' or 'replicate', not {mode!r}")
        result = self.to_padded(padding_value, side="left" if pad_left else "right")
        return result.clone() if result.numel() == self.numel() else result

    @eager
    def to_packed(self) -> PackedSequence:
        """The rows in their own order, but for the empty ones: `from_packed(packed, like=self)` puts those back."""
        self._check_two_axes("to_packed")
        return packed.pack(self._shape, self._values)

    @eager
    def to_nested(self, layout: torch.layout | None = None) -> Tensor:
        """A torch.nested tensor. The default `layout` is jagged for 2 axes, sharing `values`; else a strided copy."""
        if layout is torch.jagged or (layout is None and self.num_axes == 2):
            self._check_two_axes("the jagged layout")
            longest, shortest = self._shape.max_size(1), int(self.row_lengths().min()) if self.dim0 else 0
            # Torch tells shapes apart by the identity of their offsets, and fails on normal values in inference mode.
            with (
                torch.inference_mode(self._values.is_inference())
                if torch.is_inference_mode_enabled()
                else nullcontext()
            ):
                offsets = shared_offsets(self._shape)
                return torch.nested.nested_tensor_from_jagged(
                    self._values, offsets, min_seqlen=shortest, max_seqlen=longest
                )
        parts = self.unbind()
        if irregular := [i for i, part in enumerate(parts) if not isinstance(part, Tensor)]:
            raise ValueError(f"item {irregular[0]} is not rectangular, so torch.nested cannot hold it")
        return torch.nested.as_nested_tensor(parts, dtype=self.dtype, device=self.device, layout=torch.strided)

    @checked
    def to_offsets(self, include_last_offset: bool = False, dtype: torch.dtype = torch.int64) -> Tensor:
        """Where each innermost row begins in `values`, as a new tensor of `dtype`.

        `include_last_offset` adds where the last ends, which variable-length attention wants, as int32.
        """
        return (self._splits if include_last_offset else self._splits[:-1]).to(dtype, copy=True)

    @eager
    def to_sparse_csr(self, col_indices: Base | Tensor, num_columns: int | None = None) -> Tensor:
        """A sparse [row][column] matrix, with each element in the column that `col_indices` gives it.

        No column may occur twice in a row. `num_columns` defaults to one more than the highest.
        """
        self._check_two_axes("to_sparse_csr")
        if isinstance(col_indices, Base):
            check_same_axes(col_indices.shape, self._shape, 2, "col_indices", "the tensor")
            col_indices = col_indices.values
        given = self.with_values(as_ints(col_indices, "col_indices")).values
        if num_columns is None:
            num_columns = int(given.max()) + 1 if len(given) else 0
        if not 0 <= num_columns < 2**63:
            raise ValueError(f"num_columns must be from 0 to 2**63 - 1, not {num_columns}")
        check_range(given, num_columns, "col_indices", lowest=0)
        columns, order = sort_rows(self._splits, given, descending=False)
        if (repeated := (columns.diff() == 0) & (self.row_ids().diff() == 0)).any():
            i = int(order[first_true(repeated) + 1])
            raise ValueError(f"col_indices[{i}] is {given[i]}, which row {self.row_ids()[i]} has already")
        values = self._values.contiguous() if torch.equal(columns, given) else gather(self._values, order)
        size = (self.dim0, num_columns, *values.shape[1:])
        return torch.sparse_csr_tensor(self.to_offsets(True), columns.long(), values, size, check_invariants=False)

    def to_arrow(self) -> Any:
        """A pyarrow list array, sharing the values if they are contiguous on the CPU. It has no gradient."""
        return columnar.to_arrow(self._shape, self._values)

    def to_awkward(self) -> Any:
        """An Awkward array, sharing the values if they are contiguous on the CPU. It has no gradient."""
        return columnar.to_awkward(self._shape, self._values)
