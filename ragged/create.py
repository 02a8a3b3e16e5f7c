"""Making ragged tensors from row descriptions and from other layouts. Values are shared where the layout allows."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence

from ragged.arguments import checked
from ragged.indexes import as_ints, check_range, check_size, first_true, gather, int_tensor, ranges, splits_from_ids
from ragged.launch import eager
from ragged.layouts import columnar, items
from ragged.layouts.packed import unpack
from ragged.layouts.padded import unpad
from ragged.operators import is_traced
from ragged.shape import RaggedShape, checked_shape, fitted_splits, shape_from_lengths, shape_from_row_ids, shape_of
from ragged.tensor import RaggedTensor

Ints = Tensor | Sequence[int]


def _grouped(values: Tensor | RaggedTensor, rows: RaggedShape) -> RaggedTensor:
    """Ragged values gain one more axis. Row descriptions may come from the CPU, as torch's lengths do."""
    rows = rows.to(values.device) if rows.device.type == "cpu" else rows
    if isinstance(values, RaggedTensor):
        if values.size(0) != rows.numel():
            raise ValueError(f"the rows have {rows.numel()} elements, but values has {len(values)}")
        return RaggedTensor(rows.compose(values.shape), values.values)
    return RaggedTensor(rows, values)


def _traced_rows(splits: Tensor, values: Tensor | RaggedTensor) -> RaggedShape:
    """Whose number of elements a tracer knows to be that of the values."""
    return shape_of([fitted_splits(splits, values.size(0))], values.size(0))


def _device_of(values: Any) -> torch.device:
    if not isinstance(values, (Tensor, RaggedTensor)):
        raise TypeError(f"values must be a tensor or a RaggedTensor, not {type(values)}")
    if values.ndim == 0:
        raise ValueError("values must have at least one dimension")
    return values.device


@checked
def from_row_splits(values: Tensor | RaggedTensor, row_splits: Ints) -> RaggedTensor:
    """Cut `values`, [element][dense dimensions...], into rows: row i is `values[row_splits[i] : row_splits[i + 1]]`.

    Values that are ragged already gain one more axis.

    >>> from_row_splits(torch.tensor([7, 8, 9]), [0, 2, 2, 3]).tolist()
    [[7, 8], [], [9]]
    """
    splits = as_ints(int_tensor(row_splits, "row_splits", _device_of(values)), "row_splits")
    return _grouped(values, _traced_rows(splits, values) if is_traced() else checked_shape([splits]))


@eager
def from_row_ids(values: Tensor | RaggedTensor, row_ids: Ints, num_rows: int | None = None) -> RaggedTensor:
    """Put `values[i]` in row `row_ids[i]`, which must not decrease. `num_rows` allows for empty rows at the end."""
    return _grouped(values, shape_from_row_ids(int_tensor(row_ids, "row_ids", _device_of(values)), num_rows))


@checked
def from_row_lengths(values: Tensor | RaggedTensor, row_lengths: Ints) -> RaggedTensor:
    """Cut `values` into rows, of which row i has the next `row_lengths[i]`."""
    rows = shape_from_lengths(int_tensor(row_lengths, "row_lengths", _device_of(values)), "row_lengths")
    return _grouped(values, _traced_rows(rows.row_splits(1), values) if is_traced() else rows)


@eager
def group_by(values: Tensor | RaggedTensor, ids: Ints, num_rows: int | None = None) -> RaggedTensor:
    """Copy `values[i]` to row `ids[i]`. The ids may come in any order, and each row keeps the order of its values.

    `num_rows` defaults to one more than the highest id. Values that are ragged already gain one more axis.

    >>> group_by(torch.tensor([7, 8, 9]), [2, 0, 2]).tolist()
    [[8], [], [7, 9]]
    """
    ids = as_ints(int_tensor(ids, "ids", _device_of(values)), "ids")
    if len(ids) != len(values):
        raise ValueError(f"ids needs an entry for each of {len(values)} values, but has {len(ids)}")
    if num_rows is None:
        num_rows = max(int(ids.max()) + 1, 0) if len(ids) else 0
    elif num_rows < 0:
        raise ValueError(f"num_rows cannot be negative, but is {num_rows}")
    check_size(num_rows + 1, "rows")
    check_range(ids, num_rows, "ids", lowest=0)
    ordered, order = ids.to(values.device).sort(stable=True)
    rows = shape_of([splits_from_ids(ordered, num_rows)], len(ids))
    return _grouped(values[order] if isinstance(values, RaggedTensor) else gather(values, order.int()), rows)


@eager
def from_offsets(values: Tensor | RaggedTensor, offsets: Ints, include_last_offset: bool = False) -> RaggedTensor:
    """Cut `values` into rows that begin at `offsets`, as EmbeddingBag takes them.

    With `include_last_offset`, the offsets end with the number of values, as row splits do.
    """
    splits = as_ints(int_tensor(offsets, "offsets", _device_of(values)), "offsets")
    splits = splits if include_last_offset else torch.cat([splits, splits.new_tensor([len(values)])])
    if splits[:1].tolist() != [0] or (splits[1:] < splits[:-1]).any() or splits[-1] != len(values):
        raise ValueError(f"offsets must rise from 0 to the {len(values)} values, as row_splits do")
    return from_row_splits(values, splits)


@eager
def from_tensors(tensors: Iterable[Tensor], ragged_dims: int | None = None) -> RaggedTensor:
    """Copy `tensors` of different shapes end to end, with no padding. Item i of the result is `tensors[i]`.

    Their first `ragged_dims` dimensions become ragged axes, and the rest stay dense. By default those are the
    dimensions up to the last in which these tensors differ.

    >>> matrices = from_tensors([torch.ones(2, 3), torch.ones(1, 4)])
    >>> matrices.values.shape, matrices[1].shape
    (torch.Size([10]), torch.Size([1, 4]))
    """
    return RaggedTensor(*items.join_items(list(tensors), ragged_dims))


@checked
def from_padded(
    padded: Tensor,
    lengths: Any = None,
    *,
    mask: Tensor | np.ndarray | None = None,
    padding_mask: Tensor | np.ndarray | None = None,
    batch_first: bool = True,
    side: str = "right",
) -> RaggedTensor:
    """Strip the padding from `padded`, which is [item][step]..., or [step][item]... without `batch_first`.

    Give one of: `lengths`, as [item] or for images [item][dimension]; a `mask` that is true on what to keep; or a
    `padding_mask` that is true on what to drop. Masks have the layout of the padded tensor. `side` is where the padding
    lies, "right" or "left".

    >>> from_padded(torch.tensor([[1, 2], [3, 0]]), [2, 1]).tolist()
    [[1, 2], [3]]
    """
    if sum(given is not None for given in (lengths, mask, padding_mask)) != 1:
        raise ValueError("give exactly one of lengths, mask and padding_mask")
    if padded.ndim < 2:
        raise ValueError(f"a padded tensor has 2 dimensions or more, not {padded.ndim}")
    if isinstance(lengths, Tensor) and lengths.dtype is torch.bool:
        raise TypeError("lengths holds bools; pass it as mask= (true keeps) or as padding_mask= (true drops)")
    keep = _as_bools(mask) if padding_mask is None else ~_as_bools(padding_mask)
    if not batch_first:
        padded = padded.transpose(0, 1)
        keep = keep if keep is None or keep.ndim < 2 else keep.transpose(0, 1)
    return RaggedTensor(*unpad(padded, lengths, keep, side))


def _as_bools(mask: Any) -> Any:
    mask = torch.from_numpy(mask.copy()) if isinstance(mask, np.ndarray) else mask
    if mask is not None and mask.dtype is not torch.bool and ((mask != 0) & (mask != 1)).any():
        raise ValueError("a mask must hold bools, or only 0 and 1")
    return mask if mask is None else mask.bool()


@eager
def from_packed(packed: PackedSequence, like: RaggedTensor | RaggedShape | None = None) -> RaggedTensor:
    """The rows of `packed` in their original order. `like`, the tensor that was packed, restores its empty rows."""
    shape = like.shape if isinstance(like, RaggedTensor) else like
    if shape is not None and shape.num_axes != 2:
        raise ValueError(f"`like` needs 2 axes, not {shape.num_axes}")
    return RaggedTensor(*unpack(packed, shape))


@eager
def from_nested(nested: Any) -> RaggedTensor:
    """A ragged tensor with the items of `nested`, a torch.nested tensor of either layout."""
    if not (isinstance(nested, Tensor) and nested.is_nested):
        raise TypeError(f"expected a nested tensor, not {type(nested)}")
    jagged: Any = nested
    if nested.layout is torch.jagged and isinstance(nested.shape[1], torch.SymInt):
        offsets, values = jagged.offsets(), jagged.values()
        if jagged.lengths() is None:
            return from_row_splits(values[int(offsets[0]) : int(offsets[-1])], offsets - offsets[0])
        rows = shape_from_lengths(jagged.lengths(), "lengths")  # There are gaps between the rows.
        return RaggedTensor(rows, gather(values, ranges(rows.row_splits(1), rows.numel(), offsets.int(), 1)))
    return from_tensors(nested.unbind())


@eager
def from_sparse_csr(matrix: Tensor) -> tuple[RaggedTensor, RaggedTensor]:
    """The stored values of each row of `matrix`, and their columns, both as [row][entry]."""
    if matrix.layout is not torch.sparse_csr or matrix.crow_indices().ndim != 1:
        raise TypeError("expected one matrix in the sparse CSR layout; see Tensor.to_sparse_csr")
    values = from_row_splits(matrix.values(), matrix.crow_indices())
    return values, values.with_values(matrix.col_indices())


def from_arrow(array: Any) -> RaggedTensor:
    """From `array`, pyarrow lists with no nulls. Innermost lists of fixed size become dense.

    Memory is shared unless it is read-only.
    """
    return RaggedTensor(*columnar.from_arrow(array))


def from_awkward(array: Any) -> RaggedTensor:
    """From `array`, Awkward lists with no None. Innermost regular dimensions become dense.

    Memory is shared unless it is read-only.
    """
    return RaggedTensor(*columnar.from_awkward(array))


@eager
def arange(starts: Ints | int, ends: Ints | int | None = None, step: Ints | int = 1) -> RaggedTensor:
    """A row of `range(start, end, step)` for each entry of `starts`, `ends` and `step`, which are numbers or vectors.

    A lone argument holds the ends.

    >>> arange([2, 0, 3]).tolist(), arange([5, 1], 7, 3).tolist()
    ([[0, 1], [], [0, 1, 2]], [[5], [1, 4]])
    """
    given = [0, starts, step] if ends is None else [starts, ends, step]
    device = next((each.device for each in given if isinstance(each, Tensor)), torch.device("cpu"))
    tensors = [int_tensor(each, "starts, ends or step", device) for each in given]
    if any(each.is_floating_point() or each.is_complex() or each.ndim > 1 for each in tensors):
        raise TypeError("starts, ends and step must be integers, or vectors of them")
    if len(sizes := {each.numel() for each in tensors} - {1}) > 1:
        raise ValueError(f"starts, ends and step must be of one length, or else single; not of {sorted(sizes)}")
    first, last, stride = torch.broadcast_tensors(*(each.long().reshape(-1) for each in tensors))
    if (zero := stride == 0).any():
        raise ValueError(f"the step of row {first_true(zero)} is zero")
    rows = shape_from_lengths((-((first - last) // stride)).clamp(min=0), "the length of row")
    counts = ranges(rows.row_splits(1), rows.numel(), torch.zeros_like(first, dtype=torch.int32), 1)
    return RaggedTensor(rows, gather(first, rows.row_ids(1)) + counts * gather(stride, rows.row_ids(1)))
