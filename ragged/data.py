"""Batching for a DataLoader."""

import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import default_collate

from ragged.arguments import checked
from ragged.create import from_tensors
from ragged.tensor import RaggedTensor, stack


def _holds_numbers(sample: Any) -> bool:
    """Whether this is a list of numbers, or of such lists. Fields such as [tokens, label] are neither."""
    kinds = set(map(type, sample))
    if kinds == {list}:
        return _holds_numbers([entry for row in sample for entry in row])
    return all(issubclass(kind, numbers.Number) for kind in kinds)


@checked
def collate(batch: Sequence[Any], ragged_dims: int | None = None) -> Any:
    """A DataLoader's `collate_fn`, which joins the samples of `batch` without padding.

    Tensors, arrays, ragged tensors and lists of numbers become ragged, even where a batch happens to be regular. Dicts,
    tuples and other lists are collated field by field. Lists of strings stay a list for each sample, and the rest is
    left to `default_collate`. `ragged_dims`, which `functools.partial` can supply, is that of `from_tensors`, or all
    the dimensions of a tensor that has fewer.
    """
    if len(batch) == 0:
        raise ValueError("the batch is empty")
    first = batch[0]
    if isinstance(first, RaggedTensor):
        return stack(batch)
    if isinstance(first, (Tensor, np.ndarray)) and first.ndim:
        tensors = (torch.from_numpy(each.copy()) if isinstance(each, np.ndarray) else each for each in batch)
        return from_tensors(tensors, ragged_dims and min(ragged_dims, first.ndim))
    if isinstance(first, list) and _holds_numbers(list(batch)):
        rows = RaggedTensor(list(batch))
        return rows.to(torch.int64) if rows.dtype is torch.int32 else rows
    if isinstance(first, list) and all(isinstance(entry, str) for sample in batch for entry in sample):
        return list(batch)
    if not isinstance(first, (Mapping, tuple, list)):
        if first is None or any(getattr(sample, "ndim", 0) for sample in batch):
            raise TypeError(f"sample 0 of the batch is a {type(first).__name__}, which cannot be joined to the others")
        return default_collate(list(batch))
    keys = first.keys() if isinstance(first, Mapping) else range(len(first))
    for i, sample in enumerate(batch):
        if (sample.keys() if isinstance(first, Mapping) else range(len(sample))) != keys:
            raise ValueError(f"sample {i} of the batch has other fields than sample 0")
    fields = [collate([sample[key] for sample in batch], ragged_dims) for key in keys]
    if isinstance(first, Mapping):
        return dict(zip(keys, fields))
    return type(first)(*fields) if hasattr(first, "_fields") else type(first)(fields)
