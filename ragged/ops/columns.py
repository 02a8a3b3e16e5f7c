"""Fitting values of any dtype, and with trailing dense dimensions, to the kernels."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from ragged.indexes import check_size, count_up, empty_rows

KERNEL_DTYPES = frozenset([torch.int32, torch.int64, torch.float32, torch.float64])


def widened(values: Tensor) -> Tensor:
    """Contiguous values of a dtype that the kernels have, and that holds them exactly."""
    if values.dtype not in KERNEL_DTYPES:
        if values.is_complex() or values.dtype is torch.uint64:
            raise TypeError(f"this operation does not take {values.dtype} values")
        values = values.float() if values.is_floating_point() else values.long()
    if is_dynamo_compiling():  # An operator does the rest for itself.
        return values
    return (values.resolve_neg() if values.is_neg() else values).contiguous()


def empty_totals(values: Tensor, count: int) -> Tensor:
    """For `count` sums of `values`. Floats keep their dtype; bools and integers narrower than 32 bits give int64."""
    is_kept = values.is_floating_point() or values.dtype in KERNEL_DTYPES
    return empty_rows(values, count, values.dtype if is_kept else torch.int64)


def as_real(values: Tensor) -> Tensor:
    """Integers and bools as floats of the default dtype."""
    return values if values.is_floating_point() or values.is_complex() else values.to(torch.get_default_dtype())


def comparable(values: Tensor, other: Any) -> tuple[Tensor, Any]:
    """The two sides of a comparison. Torch would wrap an int that the values' dtype cannot hold."""
    if type(other) is not int or 0 <= other <= 1 or values.is_floating_point() or values.is_complex():
        return values, other
    if values.dtype is not torch.bool and (limits := torch.iinfo(values.dtype)).min <= other <= limits.max:
        return values, other
    return values.double(), math.inf if other > 0 else -math.inf


def per_element(vector: Tensor, values: Tensor) -> Tensor:
    """A vector with an entry per element, shaped to broadcast against `values`."""
    return vector if values.ndim == 1 else vector.view(vector.size(0), *[1] * (values.ndim - 1))


def by_column(splits: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
    """Flat values in which each column of each row is a row of its own: [column][row][element]."""
    if values.ndim == 1:
        return splits, values
    width, total = values.shape[1:].numel(), check_size(values.numel(), "elements")
    starts = splits[:-1] + count_up(width, values.device)[:, None] * len(values)
    return torch.cat([starts.flatten(), splits.new_full((1,), total)]), values.movedim(0, -1).flatten()


def from_columns(flat: Tensor, like: Tensor) -> Tensor:
    """The inverse of `by_column`."""
    return flat if like.ndim == 1 else flat.view(*like.shape[1:], len(like)).movedim(-1, 0).contiguous()


def autocast(values: Tensor) -> Tensor:
    """As torch's matrix products would take them, where autocast is on."""
    kind = values.device.type
    is_cast = torch.is_autocast_enabled(kind) and values.is_floating_point() and values.dtype is not torch.float64
    return values.to(torch.get_autocast_dtype(kind)) if is_cast else values
