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
from ragged.methods.base import Base
from ragged.ops.axes import with_ragged_axes
from ragged.ops.columns import comparable
from ragged.rules.broadcast import broadcast, fitted_plain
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


class Arithmetic(Base):
    """The other operand may be:

    - a number, or a tensor that broadcasts against the dense dimensions alone;
    - one value per innermost row, shaped as reductions return them: [row][dense dimensions...];
    - one value per item, with size 1 on every ragged axis: [item, 1, ..., dense dimensions...];
    - a ragged tensor of the same shape, or of its leading axes, or with size 1 on some ragged axes.
    """

    __slots__ = ()
    __array_ufunc__ = None  # NumPy scalars must defer to us, and not treat us as a sequence.

    def _aligned(self, other: Any) -> tuple[RaggedShape, Tensor, Any]:
        shape, values = self._shape, self._values
        if not isinstance(other, Base):
            return shape, values, fitted_plain(other, shape, values) if isinstance(other, Tensor) else other
        if other._shape is shape and other._values.ndim == values.ndim:
            return shape, values, other._values
        shape, (mine, theirs) = broadcast([self, other])
        return shape, mine, theirs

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
    __pos__, __lshift__, __rshift__ = _unary(operator.pos), _binary(operator.lshift), _binary(operator.rshift)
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
