"""`a @ b` where a dimension of the matrices is ragged. Each item is multiplied as torch would multiply it alone."""

from typing import Any

from torch import Tensor

from ragged.methods.base import Base
from ragged.ops.axes import with_ragged_axes
from ragged.ops.products import products
from ragged.ops.transpose import with_dense_axis
from ragged.rules.table import Function, refuse
from ragged.shape import regular_shape


def _times_shared(input: Any, matrix: Tensor, name: str) -> Any:
    """One plain matrix or vector multiplies all the rows at once."""
    shape, values = with_dense_axis(input._shape, input._values, input.ndim - 1, matrix.size(0), name)
    if values.size(-1) != matrix.size(0):
        raise ValueError(f"{name} must have the size {matrix.size(0)}, not {values.size(-1)}")
    return input._of(shape, values @ matrix)


def _as_ragged(plain: Tensor, like: Base) -> Base:
    """A plain operand, with an item for each of those of `like`."""
    plain = plain[None] if plain.ndim <= 2 else plain
    plain = plain.expand(len(like), *plain.shape[1:]) if plain.size(0) == 1 else plain
    axes = max(plain.ndim - 1, 2)
    return like._of(regular_shape(plain.shape[:axes], plain.device), plain.flatten(0, axes - 1))


def item_by_item(function: Function, left: Any, right: Any) -> Any:
    if not all(isinstance(each, (Base, Tensor)) and each.ndim for each in (left, right)):
        raise TypeError("matmul needs two tensors of one dimension or more")
    if isinstance(right, Tensor) and right.ndim <= 2 < left.ndim:
        return _times_shared(left, right, "the last dimension of the left operand")
    if isinstance(left, Tensor) and left.ndim <= 2 < right.ndim:
        turned = _times_shared(right.mT, left.t(), "the last dimension but one of the right operand")
        return turned.mT if left.ndim == 2 else turned
    left = _as_ragged(left, right) if isinstance(left, Tensor) else left
    right = _as_ragged(right, left) if isinstance(right, Tensor) else right
    is_row, is_column = left.ndim == 2, right.ndim == 2  # Items that are vectors
    left, right = left.unsqueeze(1) if is_row else left, right.unsqueeze(2) if is_column else right
    if left.ndim != right.ndim:
        refuse(function, "does not broadcast between ragged operands", "give both the same leading axes")
    parts = [part for each in (left, right) for part in with_ragged_axes(each._shape, each._values, each.ndim - 1)]
    shape, values = products(*parts)  # type: ignore[arg-type]
    values = values[:, 0] if is_column else values
    if is_row:
        return values if shape.num_axes == 2 else left._of(shape.remove_axis(1), values)
    return left._of(shape, values)
