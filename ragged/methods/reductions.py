"""Reductions as methods: k2's within innermost rows, and torch's along any other dimension."""

from __future__ import annotations

import functools
import math
import warnings
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeVar, cast, overload

import torch
from torch import Tensor

from ragged.arguments import checked
from ragged.methods.base import Base, Sorted
from ragged.ops import reduce
from ragged.rules.table import RULES, dispatch
from ragged.shape import shape_of

if TYPE_CHECKING:
    from ragged.tensor import RaggedTensor

Dims = int | Sequence[int] | None
R = TypeVar("R", covariant=True)

warns_of_axes = True  # The k2 package turns it off.


class Reduction(Protocol[R]):
    """To a type checker: a method that gives a plain tensor unless it has a `dim`."""

    @overload
    def __call__(self, initial_value: float | None = ...) -> Tensor: ...
    @overload
    def __call__(self, *args: Any, **kwargs: Any) -> R: ...


def _initial_value_first(function: Callable[..., R]) -> Reduction[R]:
    """Tell k2's first argument, an initial value, from torch's, a `dim`. A lone int is k2's, with a warning."""
    name, checking = function.__name__, checked(function)

    @functools.wraps(function)
    def method(self: Base, *args: Any, **kwargs: Any) -> Any:
        if not args:
            return checking(self, **kwargs) if kwargs else function(self)
        first = args[0]
        if isinstance(first, (tuple, list, Base)) or (type(first) is int and (args[1:] or {*kwargs} - {"dim"})):
            return dispatch(getattr(torch, name), name, (self, *args), kwargs)  # k2 has no such call.
        if type(first) is int and not kwargs and warns_of_axes and -self.ndim <= first < self.ndim:
            warnings.warn(
                f"{name}({first}) takes {first} as k2's initial value, not as an axis. Write {name}(dim={first}) for "
                f"the axis, or {name}(initial_value={first})",
                stacklevel=2,
            )
        return checking(self, *args, **kwargs)

    return cast("Reduction[R]", method)


def _of_rows(name: str, position: int = 0) -> Callable[..., Any]:
    """A method for a reduction that k2 lacks, whose `dim` is the argument at `position`."""
    function = getattr(torch, name)

    def method(self: Base, *args: Any, **kwargs: Any) -> Any:
        if args and isinstance(args[0], bool):
            args, kwargs = args[1:], {**kwargs, "unbiased": args[0]}
        if len(args) > position or "dim" in kwargs or "axis" in kwargs:
            return dispatch(function, name, (self, *args), kwargs)
        if not kwargs.get("keepdim"):
            self = self._of(shape_of([self._splits], self._values.size(0)), self._values)
        result = dispatch(function, name, (self, *args), {**kwargs, "dim": self.num_axes - 1})
        return result.values if isinstance(result, Sorted) else result

    method.__name__, method.__qualname__ = name, f"RaggedTensor.{name}"
    method.__doc__ = f"`torch.{name}` {RULES[name].__doc__} With none, it reduces each innermost row, as `sum` does."
    return method


class Reductions(Base):
    """Within innermost rows, and without `keepdim`, the result is a plain tensor with an entry for each such row,
    however many axes lie above. Any other call is the torch function of that name.
    """

    __slots__ = ()

    def _along(self, name: str, dim: Dims, keepdim: bool, has_initial: bool = False, **options: Any) -> Any:
        if has_initial:
            raise ValueError(f"initial_value works only on innermost rows, without keepdim or dtype; dim is {dim}")
        return RULES[name](getattr(torch, name), self, self._dim_or_innermost(dim), keepdim, **options)

    @_initial_value_first
    def sum(
        self, initial_value: float = 0, *, dim: Dims = None, keepdim: bool = False, dtype: torch.dtype | None = None
    ) -> Tensor | RaggedTensor:
        """The sum of each innermost row plus `initial_value`, as [row][dense dimensions...].

        `dim`, `keepdim` and `dtype` mean what they do in torch, with the batch as dimension 0. Name `dim`: a lone
        number is the initial value.
        """
        if self._is_innermost(dim) and not keepdim and dtype is None:
            return reduce.sum_rows(self._splits, self._values, initial_value)
        return self._along("sum", dim, keepdim, initial_value != 0, dtype=dtype)

    @overload
    def mean(self) -> Tensor: ...
    @overload
    def mean(
        self, dim: Dims = ..., keepdim: bool = ..., *, dtype: torch.dtype | None = ...
    ) -> Tensor | RaggedTensor: ...
    @checked
    def mean(self, dim: Dims = None, keepdim: bool = False, *, dtype: torch.dtype | None = None) -> Any:
        """The mean of each innermost row; an empty row gives 0. `dim`, `keepdim` and `dtype` are as for `sum`."""
        if self._is_innermost(dim) and not keepdim and dtype is None:
            return reduce.mean_rows(self._splits, self._values)
        return self._along("mean", dim, keepdim, dtype=dtype)

    @overload
    def prod(self) -> Tensor: ...
    @overload
    def prod(
        self, dim: Dims = ..., keepdim: bool = ..., *, dtype: torch.dtype | None = ...
    ) -> Tensor | RaggedTensor: ...
    @checked
    def prod(self, dim: Dims = None, keepdim: bool = False, *, dtype: torch.dtype | None = None) -> Any:
        """The product of each innermost row; an empty row gives 1. `dim`, `keepdim` and `dtype` are as for `sum`."""
        if self._is_innermost(dim) and not keepdim and dtype is None:
            return reduce.prod_rows(self._splits, self._values)
        return self._along("prod", dim, keepdim, dtype=dtype)

    @_initial_value_first
    def logsumexp(
        self, initial_value: float = -math.inf, *, dim: Dims = None, keepdim: bool = False
    ) -> Tensor | RaggedTensor:
        """The log of the summed exponentials of each innermost row and `initial_value`.

        A row that is empty or all -inf gives -inf, and a zero gradient. `dim` and `keepdim` are as for `sum`.
        """
        if self._is_innermost(dim) and not keepdim:
            return reduce.logsumexp_rows(self._splits, self._values, initial_value)
        return self._along("logsumexp", dim, keepdim, initial_value != -math.inf)

    @_initial_value_first
    def max(
        self, initial_value: float | None = None, *, dim: int | None = None, keepdim: bool = False
    ) -> Tensor | Sorted:
        """The largest of each innermost row and `initial_value`; for an empty row, the dtype's lowest finite number.

        With `keepdim`, or a `dim` that is not the last ragged axis, it returns values and indices, as torch does.
        """
        if self._is_innermost(dim) and not keepdim:
            return reduce.extreme_rows(self._splits, self._values, True, initial_value)
        return self._along("max", dim, keepdim, initial_value is not None)

    @_initial_value_first
    def min(
        self, initial_value: float | None = None, *, dim: int | None = None, keepdim: bool = False
    ) -> Tensor | Sorted:
        """The smallest of each innermost row and `initial_value`; for an empty row, the dtype's highest finite number.

        `dim` and `keepdim` are as for `max`.
        """
        if self._is_innermost(dim) and not keepdim:
            return reduce.extreme_rows(self._splits, self._values, False, initial_value)
        return self._along("min", dim, keepdim, initial_value is not None)

    @_initial_value_first
    def argmax(
        self, initial_value: float | None = None, *, dim: int | None = None, keepdim: bool = False
    ) -> Tensor | RaggedTensor:
        """Where each innermost row's largest element is in `values`; the last of a tie.

        A row that is empty, -inf or below `initial_value` gives -1. With `keepdim`, or a `dim` that is not the last
        ragged axis, this is `torch.argmax`, which counts from the start of each row.
        """
        if self._is_innermost(dim) and not keepdim:
            floor = reduce.finite_bound(self.dtype, True) if initial_value is None else initial_value
            return reduce.locate_extremes(self._splits, self._values, True, floor)
        return self._along("argmax", dim, keepdim, initial_value is not None)

    @_initial_value_first
    def argmin(
        self, initial_value: float | None = None, *, dim: int | None = None, keepdim: bool = False
    ) -> Tensor | RaggedTensor:
        """Where each innermost row's smallest element is in `values`; the last of a tie.

        A row that is empty, +inf or above `initial_value` gives -1. `dim` and `keepdim` are as for `argmax`.
        """
        if self._is_innermost(dim) and not keepdim:
            ceiling = reduce.finite_bound(self.dtype, False) if initial_value is None else initial_value
            return reduce.locate_extremes(self._splits, self._values, False, ceiling)
        return self._along("argmin", dim, keepdim, initial_value is not None)

    amax: Reduction[Tensor | RaggedTensor] = _of_rows("amax")
    amin: Reduction[Tensor | RaggedTensor] = _of_rows("amin")
    std: Reduction[Tensor | RaggedTensor] = _of_rows("std")
    var: Reduction[Tensor | RaggedTensor] = _of_rows("var")
    norm: Reduction[Tensor | RaggedTensor] = _of_rows("norm", position=1)
    nansum: Reduction[Tensor | RaggedTensor] = _of_rows("nansum")
    nanmean: Reduction[Tensor | RaggedTensor] = _of_rows("nanmean")
    count_nonzero: Reduction[Tensor | RaggedTensor] = _of_rows("count_nonzero")
    median: Reduction[Sorted] = _of_rows("median")
    nanmedian: Reduction[Sorted] = _of_rows("nanmedian")
