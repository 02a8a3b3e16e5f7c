"""What every layer does with its input."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from ragged.indexes import check_range, check_same_device
from ragged.operators import operator
from ragged.tensor import RaggedTensor


def check_ragged(name: str, rows: Any) -> None:
    if not isinstance(rows, RaggedTensor):
        raise TypeError(f"{name} must be a RaggedTensor, not {type(rows)}")


def check_rows(name: str, rows: Any, dense_dims: int, width: int | None = None) -> None:
    """Features must be floats, and `width` of them if it is given."""
    check_ragged(name, rows)
    if (rows.num_axes, rows.ndim) != (2, 2 + dense_dims):
        wanted = "[row][element]" + "[feature]" * dense_dims
        raise ValueError(f"{name} must be {wanted}, but has {rows.num_axes} ragged axes and {rows.ndim} in all")
    if dense_dims and not rows.dtype.is_floating_point:
        raise TypeError(f"{name} must hold floats, not {rows.dtype}")
    if width is not None and rows.values.shape[1] != width:
        raise ValueError(f"{name} has {rows.values.shape[1]} features, but the layer takes {width}")


def check_features(name: str, rows: Any, width: int, weight: Tensor) -> None:
    """For a layer that multiplies [row][element][feature] by `weight`."""
    check_rows(name, rows, 1, width)
    if rows.device != weight.device:
        check_same_device(**{name: rows.device, "the layer": weight.device})
    if rows.dtype != weight.dtype and not torch.is_autocast_enabled(rows.device.type):
        raise TypeError(f"{name} holds {rows.dtype}, but the layer holds {weight.dtype}")


@operator("check_classes(Tensor indexes, SymInt size, str name) -> ()", lambda *_: None)
def check_classes(indexes: Tensor, size: int, name: str) -> None:
    check_range(indexes, size, name, lowest=0)


def linked_zero(tensors: Iterable[Tensor | None]) -> Tensor | int:
    """A zero that gives each tensor a gradient. DistributedDataParallel waits for one, even from an empty batch."""
    return sum(each.flatten()[:0].sum() for each in tensors if each is not None and each.is_floating_point())


def check_reduction(reduction: str) -> None:
    if reduction not in ("none", "mean", "sum"):
        raise ValueError(f"reduction must be 'none', 'mean' or 'sum', not {reduction!r}")
