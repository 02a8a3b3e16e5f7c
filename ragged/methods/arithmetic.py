"""Elementwise arithmetic and comparison."""

from __future__ import annotations

import numbers
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from ragged.arguments import checked
from ragged.indexes import check_same_device
from ragged.launch import eager
from ragged.methods.base import Base
from ragged.ops.axes import with_ragged_axes
from ragged.ops.columns import comparable
from ragged.ops.join import check_same_axes
from ragged.ops.reduce import spread
from ragged.shape import RaggedShape

if TYPE_CHECKING:
    from typing_extensions import Self

_COMPARISONS = (operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge)


def _binary(function: Callable[[Any, Any], Tensor], reflected: bool = False) -> Callable[[Any, Any], Any]:
    def method(self: Arithmetic, other: Any) -> Any:
        if isinstance(other, np.generic):
            other = other.item()
        elif isinstance(other, np.ndarray):
            other = torch.tensor(other.copy(), device=self.device)
        if not isinstance(other, (Base, Tensor, numbers.Number)):
            return NotImplemented
        shape, mine, theirs = self._aligned(other)
        if function in _COMPARISONS:
            mine, theirs = comparable(mine, theirs)
        return self._of(shape, function(theirs, mine) if reflected else function(mine, theirs))

    return method


def _unary(function: Callable[[Tensor], Tensor]) -> Callable[[Any], Any]:
    def method(self: Arithmetic) -> Any:
        return self._of(self._shape, function(self._values))

    method.__doc__ = f"`torch.{function.__name__}` of each element."
    return method


def _spread(values: Tensor, shape: RaggedShape, axis: int) -> Tensor:
    """Repeat what each element of an axis has for all the elements under it."""
    for inner in range(axis + 1, shape.num_axes):
        values = spread(values, shape.row_splits(inner), shape.tot_size(inner))
    return values


def _padded_dims(values: Tensor, ndim: int) -> Tensor:
    """With dense dimensions of size 1 added at the end, so that one number per element meets a whole vector."""
    return values[(..., *[None] * (ndim - values.ndim))] if values.ndim < ndim else values


class Arithmetic(Base):
    """The other operand may be:

    - a number, or a tensor that broadcasts against the dense dimensions alone;
    - one value per innermost row, shaped as reductions return them: [row][dense dimensions...];
    - one value per item, with size 1 on every ragged axis: [item, 1, ..., dense dimensions...];
    - a ragged tensor of the same shape, or of its leading axes.
    """

    __slots__ = ()
    __array_ufunc__ = None  # NumPy scalars must defer to us, and not treat us as a sequence.

    @eager
    def _aligned(self, other: Any) -> tuple[RaggedShape, Tensor, Any]:
        shape, values = self._shape, self._values
        if isinstance(other, Base):
            return _aligned_ragged(self, other)
        if not isinstance(other, Tensor) or other.ndim == 0:
            return shape, values, other
        check_same_device(**{"the ragged tensor": values.device, "the other operand": other.device})
        axes = shape.num_axes
        if other.ndim < values.ndim and all(
            n in (1, m) or m == 1 for n, m in zip(other.shape[::-1], values.shape[::-1])
        ):
            return shape, values, other
        if other.ndim == values.ndim and len(other) in (1, shape.tot_size(-2)):
            return shape, values, other if len(other) == 1 else _spread(other, shape, axes - 2)
        if other.shape[1:axes] == (1,) * (axes - 1) and other.ndim == self.ndim and len(other) in (1, shape.dim0):
            per_item = other.flatten(0, axes - 1)
            return shape, values, per_item if len(other) == 1 else _spread(per_item, shape, 0)
        raise ValueError(
            f"a tensor of the shape {list(other.shape)} does not fit: one value per row has the shape "
            f"{[shape.tot_size(-2), *values.shape[1:]]}, in which any size may be 1"
        )

    __add__, __radd__ = _binary(operator.add), _binary(operator.add, True)
    __sub__, __rsub__ = _binary(operator.sub), _binary(operator.sub, True)
    __mul__, __rmul__ = _binary(operator.mul), _binary(operator.mul, True)
    __truediv__, __rtruediv__ = _binary(operator.truediv), _binary(operator.truediv, True)
    __floordiv__, __rfloordiv__ = _binary(operator.floordiv), _binary(operator.floordiv, True)
    __mod__, __rmod__ = _binary(operator.mod), _binary(operator.mod, True)
    __pow__, __rpow__ = _binary(operator.pow), _binary(operator.pow, True)
    __and__, __rand__ = _binary(operator.and_), _binary(operator.and_, True)
    __or__, __ror__ = _binary(operator.or_), _binary(operator.or_, True)
    __xor__, __rxor__ = _binary(operator.xor), _binary(operator.xor, True)
    __lt__, __le__ = _binary(operator.lt), _binary(operator.le)
    __gt__, __ge__ = _binary(operator.gt), _binary(operator.ge)
    __neg__, __abs__, __invert__ = _unary(operator.neg), _unary(torch.abs), _unary(operator.invert)
    abs, exp, log, sqrt = _unary(torch.abs), _unary(torch.exp), _unary(torch.log), _unary(torch.sqrt)
    _equal, _unequal = _binary(operator.eq), _binary(operator.ne)

    def eq(self, other: Any) -> Self:
        """Elementwise equality with `other`, even if that is a ragged tensor, for which `==` gives one bool."""
        shape, mine, theirs = self._aligned(other)
        return self._of(shape, torch.eq(*comparable(mine, theirs)))

    def ne(self, other: Any) -> Self:
        """Elementwise inequality with `other`, even if that is a ragged tensor."""
        return ~self.eq(other)

    def __eq__(self, other: object) -> Any:
        """Between ragged tensors, one bool for the whole, as in k2. With anything else, elementwise."""
        if not isinstance(other, Base):
            return self._equal(other)
        if self.ndim != other.ndim:
            return False
        shape, values = with_ragged_axes(self._shape, self._values, other.num_axes)
        other_shape, other_values = with_ragged_axes(other._shape, other._values, self.num_axes)
        return shape == other_shape and torch.equal(values, other_values)

    def __ne__(self, other: object) -> Any:
        return not self == other if isinstance(other, Base) else self._unequal(other)

    @checked
    def add(self, value: Any, alpha: float = 1) -> Self:
        """`self + alpha * value`."""
        return self + (value if alpha == 1 else value * alpha)


def _aligned_ragged(left: Base, right: Base) -> tuple[RaggedShape, Tensor, Tensor]:
    (left_shape, left_values), (right_shape, right_values) = (
        with_ragged_axes(this._shape, this._values, min(that.num_axes, this.ndim))
        for this, that in ((left, right), (right, left))
    )
    axes = min(left_shape.num_axes, right_shape.num_axes)
    check_same_axes(right_shape, left_shape, axes, "the right operand", "the left")
    shape = right_shape if right_shape.num_axes > axes else left_shape
    ndim = max(left_values.ndim, right_values.ndim)
    return (
        shape,
        _padded_dims(_spread(left_values, shape, left_shape.num_axes - 1), ndim),
        _padded_dims(_spread(right_values, shape, right_shape.num_axes - 1), ndim),
    )
