"""Batching for a DataLoader."""

import copy
import dataclasses
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import default_collate

from ragged.arguments import checked, checked_count
from ragged.create import from_row_lengths, from_tensors
from ragged.shape import layers_of, shape_of
from ragged.tensor import RaggedTensor, stack


def _holds_numbers(sample: Any) -> bool:
    """Whether this is a list of numbers, or of such lists. Fields such as [tokens, label] are neither."""
    kinds = set(map(type, sample))
    if kinds == {list}:
        return _holds_numbers([entry for row in sample for entry in row])
    return all(issubclass(kind, numbers.Number) for kind in kinds)


def _from_lists(batch: list[Any], ragged_dims: int | None) -> RaggedTensor:
    rows = RaggedTensor(batch)
    rows = rows.to(torch.int64) if rows.dtype is torch.int32 else rows
    if ragged_dims is None:
        return rows
    layers, values = list(layers_of(rows.shape)), rows.values
    if len(values) == 0:  # Empty lists do not show their depth.
        layers += [layers[0].new_zeros(1)] * (ragged_dims - len(layers))
    while len(layers) > ragged_dims:
        sizes = layers.pop().diff()
        if len(found := sizes.unique().tolist()) > 1:
            raise ValueError(
                f"ragged_dims is {ragged_dims}, but the lists on dense dimension {len(layers)} of the samples have "
                f"the sizes {found[0]} and {found[1]}"
            )
        values = values.unflatten(0, (len(sizes), found[0]))
    return RaggedTensor(shape_of(layers, len(values)), values)


def _from_arrays(batch: Sequence[Any], ragged_dims: int | None) -> RaggedTensor:
    tensors = [torch.from_numpy(each.copy()) if isinstance(each, np.ndarray) else each for each in batch]
    return from_tensors(tensors, ragged_dims and min(ragged_dims, tensors[0].ndim))


def _is_array(sample: Any) -> bool:
    return isinstance(sample, (Tensor, np.ndarray)) and sample.ndim > 0


def _fields(sample: Any) -> dict[Any, Any] | None:
    """By name where they have one, and otherwise by position. None for what is not a record."""
    if dataclasses.is_dataclass(sample) and not isinstance(sample, (type, RaggedTensor)):
        return {field.name: getattr(sample, field.name) for field in dataclasses.fields(sample)}
    if isinstance(sample, Mapping):
        return dict(sample)
    if isinstance(sample, (tuple, list)):
        return dict(zip(getattr(sample, "_fields", range(len(sample))), sample))
    return None


def _record_like(sample: Any, fields: dict[Any, Any]) -> Any:
    if dataclasses.is_dataclass(sample):
        record = copy.copy(sample)  # Its `__post_init__` is written for one sample.
        for name, value in fields.items():
            object.__setattr__(record, name, value)
        return record
    if isinstance(sample, Mapping):
        return fields
    return type(sample)(*fields.values()) if hasattr(sample, "_fields") else type(sample)(fields.values())


def _dims_by_field(ragged_dims: Any, keys: list[Any]) -> dict[Any, Any]:
    if isinstance(ragged_dims, Mapping):
        if unknown := [key for key in ragged_dims if key not in keys]:
            raise ValueError(f"ragged_dims names the field {unknown[0]!r}, but the samples have {keys}")
        return {key: ragged_dims.get(key) for key in keys}
    if len(ragged_dims) != len(keys):
        raise ValueError(f"ragged_dims has {len(ragged_dims)} entries, but the samples have {len(keys)} fields")
    return dict(zip(keys, ragged_dims))


def _collate_records(batch: Sequence[Any], ragged_dims: Any) -> Any:
    records = [_fields(sample) or {} for sample in batch]
    for i, (sample, record) in enumerate(zip(batch, records)):
        if isinstance(sample, (tuple, list)) and isinstance(batch[0], tuple) and len(sample) == len(batch[0]):
            records[i] = dict(zip(records[0], sample))  # Named or not.
        elif record.keys() != records[0].keys():
            raise ValueError(f"sample {i} of the batch has other fields than sample 0")
    keys, is_each = list(records[0]), isinstance(ragged_dims, (Mapping, tuple, list))
    dims = _dims_by_field(ragged_dims, keys) if is_each else dict.fromkeys(keys, ragged_dims)
    return _record_like(batch[0], {key: _collate([each[key] for each in records], dims[key], is_each) for key in keys})


def _collate_field(batch: Sequence[Any], ragged_dims: int | None, is_own: bool) -> Any:
    """None for records. `is_own` says that `ragged_dims` was given for this field alone."""
    first = batch[0]
    if isinstance(first, RaggedTensor):
        return stack(batch)
    if _is_array(first):
        return _from_arrays(batch, ragged_dims)
    if not isinstance(first, list):
        return None
    if _holds_numbers(list(batch)):
        return _from_lists(list(batch), ragged_dims)
    entries = [entry for sample in batch for entry in sample]
    if all(isinstance(entry, str) for entry in entries):
        return list(batch)
    if is_own and ragged_dims and all(map(_is_array, entries)):
        lengths = list(map(len, batch))
        if ragged_dims == 1:
            return from_row_lengths(_stacked(_from_arrays(entries, 1)), lengths)
        return from_row_lengths(_from_arrays(entries, ragged_dims - 1), lengths)
    return None


def _stacked(rows: RaggedTensor) -> Tensor:
    if len(found := rows.row_lengths().unique().tolist()) > 1:
        raise ValueError(f"ragged_dims leaves a dimension dense on which there are the sizes {found[0]} and {found[1]}")
    return rows.values.unflatten(0, (len(rows), found[0]))


def _collate(batch: Sequence[Any], ragged_dims: Any, is_own: bool) -> Any:
    first = batch[0]
    if isinstance(ragged_dims, (Mapping, tuple, list)):
        if _fields(first) is None:
            raise TypeError(f"ragged_dims lists fields, but a sample there is a {type(first).__name__}, which has none")
        return _collate_records(batch, ragged_dims)
    if ragged_dims is not None:
        ragged_dims = checked_count(ragged_dims, "ragged_dims", lowest=0)
    if (rows := _collate_field(batch, 1 if ragged_dims == 0 else ragged_dims, is_own)) is not None:
        is_dense = ragged_dims == 0 and isinstance(rows, RaggedTensor) and not isinstance(first, RaggedTensor)
        return _stacked(rows) if is_dense else rows
    if _fields(first) is not None:
        return _collate_records(batch, ragged_dims)
    if all(sample is None for sample in batch):
        return None
    if first is None or any(getattr(sample, "ndim", 0) for sample in batch):
        raise TypeError(f"sample 0 of the batch is a {type(first).__name__}, which cannot be joined to the others")
    return default_collate(list(batch))


@checked
def collate(batch: Sequence[Any], ragged_dims: int | Mapping[Any, Any] | Sequence[Any] | None = None) -> Any:
    """A DataLoader's `collate_fn`, which joins the samples of `batch` without padding.

    Tensors, arrays, ragged tensors and nested lists of numbers become ragged, even where a batch happens to be regular.
    Dicts, dataclasses, tuples and other lists are collated field by field. Lists of strings stay a list for each
    sample, a field that is None in every sample stays None, and the rest is left to `default_collate`.

    `ragged_dims`, which `functools.partial` can supply, is how many of a sample's dimensions are ragged, or all of
    them if it has fewer; 0 gives a plain tensor. By default they are all the levels of a list, and as for
    `from_tensors`. A dict or a tuple gives a number for each field, and then a field may also be a list of tensors.

    >>> batch = collate([{"points": [[0, 1], [2, 3]], "label": [1, 0]}], {"points": 1, "label": 0})
    >>> batch["points"].size(), batch["label"].shape
    ((1, ragged, 2), torch.Size([1, 2]))
    """
    if len(batch) == 0:
        raise ValueError("the batch is empty")
    if all(sample is None for sample in batch):
        raise TypeError("every sample of the batch is None")
    return _collate(batch, ragged_dims, False)
