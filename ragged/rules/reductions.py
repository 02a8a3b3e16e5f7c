"""Reductions along any dimensions. With none named they span the whole tensor, as in torch."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ragged.indexes import check_size, gather
from ragged.methods.base import Base, Sorted
from ragged.ops import reduce, statistics
from ragged.ops.axes import unsqueezed
from ragged.ops.columns import per_element, widened
from ragged.ops.lanes import Lanes, by_length, lanes_along, places_on
from ragged.rules.pointwise import pointwise
from ragged.rules.table import Function, around, axis_of, refuse, rule, title

OnValues = Callable[[Tensor, Any, bool], Any]  # (values, dimensions, keepdim)
WithinRows = Callable[[Tensor, Tensor], Any]  # (row splits, values)


def _axes(function: Function, input: Base, dim: Any) -> list[int]:
    if dim is None or (isinstance(dim, (tuple, list)) and len(dim) == 0):
        return list(range(input.ndim))
    axes = sorted([axis_of(input, each) for each in (dim if isinstance(dim, (tuple, list)) else [dim])])
    if len(set(axes)) < len(axes):
        raise ValueError(f"dim names a dimension twice: {dim}")
    if axes[0] == 0 and axes[: input.num_axes] != list(range(input.num_axes)):
        refuse(
            function,
            "along dim 0 would mix rows of different lengths",
            f"use dim={tuple(range(input.num_axes))} for all elements, dim={input.num_axes - 1} for each row, or "
            "x.to_padded()",
        )
    return axes


def _reduced(function: Function, input: Base, dim: Any, keepdim: bool, on_values: OnValues, within: WithinRows) -> Any:
    """`on_values` serves unless some ragged axes go and others, or the batch, stay."""
    axes, num_axes, values = _axes(function, input, dim), input.num_axes, input._values
    dense = [axis - num_axes + 1 for axis in axes if axis >= num_axes]
    if axes[0] >= num_axes:
        return around(input, on_values(values, dense, keepdim))
    if axes[0] == 0:
        result = on_values(values, [0, *dense], keepdim)
        return result[(None,) * (num_axes - 1)] if keepdim else result
    lanes = lanes_along(input._shape, axes[: len(axes) - len(dense)])
    splits, values = lanes.splits, values if lanes.order is None else gather(values, lanes.order)
    if dense:  # Those dimensions join the rows.
        width = math.prod([values.size(each) for each in dense])
        check_size(values.size(0) * width, "elements")
        splits, values = splits * width, values.movedim(dense, list(range(1, len(dense) + 1))).flatten(0, len(dense))
    return _shaped(input, lanes, within(splits, values), axes if keepdim else [])


def _shaped(input: Base, lanes: Lanes, values: Tensor, kept: list[int]) -> Any:
    """The result from a value for each lane, with size 1 on the `kept` axes."""
    shape = lanes.shape
    for axis in kept:
        shape, values = (None, values.unsqueeze(axis)) if shape is None else unsqueezed(shape, values, axis)
    return values if shape is None else input._of(shape, values)


def _count(splits: Tensor, values: Tensor) -> Tensor:
    return reduce.sum_rows(splits, values != 0)


def _without_nan(values: Tensor) -> Tensor:
    return values.masked_fill(values.isnan(), 0)


_TOTALS: dict[str, WithinRows] = {
    "sum": reduce.sum_rows,
    "mean": reduce.mean_rows,
    "prod": reduce.prod_rows,
    "nansum": lambda splits, values: reduce.sum_rows(splits, _without_nan(values)),
    "nanmean": lambda splits, values: reduce.sum_rows(splits, _without_nan(values)) / _count(splits, ~values.isnan()),
    "logsumexp": reduce.logsumexp_rows,
    "amax": lambda splits, values: statistics.shared_extremes(splits, values, True),
    "amin": lambda splits, values: statistics.shared_extremes(splits, values, False),
    "any": lambda splits, values: _count(splits, values) > 0,
    "all": lambda splits, values: _count(splits, values == 0) == 0,
    "count_nonzero": _count,
}


@rule(" ".join(_TOTALS) + " special_logsumexp")
def total(
    function: Function, /, input: Base, dim: Any = None, keepdim: bool = False, *, dtype: torch.dtype | None = None
) -> Any:
    """along `dim`, which counts the batch as 0."""
    name = title(function)
    if dtype is not None:
        input = around(input, input._values.to(dtype))
    elif input.dtype is torch.int32 and name in ("sum", "prod", "nansum"):
        input = around(input, input._values.long())

    def on_values(values: Tensor, dims: list[int], keepdim: bool) -> Tensor:
        if name == "count_nonzero":
            return (values != 0).sum(dims, keepdim)
        if name != "prod":
            return function(values, dims, keepdim)
        for each in reversed(dims):
            values = values.prod(each, keepdim)
        return values

    result = _reduced(function, input, dim, keepdim, on_values, _TOTALS[name])
    return result if dtype is None else result.to(dtype)


@rule("var std")
def deviation(
    function: Function,
    /,
    input: Base,
    dim: Any = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Any:
    """along `dim`, which counts the batch as 0."""
    if isinstance(dim, bool):
        dim, unbiased = None, dim
    lost = correction if correction is not None else 1 if unbiased is None else int(unbiased)
    if not (input.dtype.is_floating_point or input.dtype.is_complex):
        raise TypeError(f"{title(function)} needs floats, but the values are {input.dtype}")

    def on_values(values: Tensor, dims: list[int], keepdim: bool) -> Tensor:
        return function(values, dims, correction=lost, keepdim=keepdim)

    def within(splits: Tensor, values: Tensor) -> Tensor:
        found = statistics.variances(splits, values if values.is_complex() else widened(values), lost)
        found = statistics.root(found, 2) if title(function) == "std" else found
        return found if values.is_complex() else found.to(values.dtype)

    return _reduced(function, input, dim, keepdim, on_values, within)


@rule("var_mean std_mean")
def deviation_and_mean(
    function: Function, /, input: Base, dim: Any = None, unbiased: Any = None, keepdim: bool = False, **kwargs: Any
) -> Any:
    spread = deviation(
        torch.var if title(function) == "var_mean" else torch.std, input, dim, unbiased, keepdim, **kwargs
    )
    return spread, total(torch.mean, input, None if isinstance(dim, bool) else dim, keepdim)


@rule("linalg_vector_norm")
def vector_norm(
    function: Function, /, x: Base, ord: float = 2, dim: Any = None, keepdim: bool = False, *, dtype: Any = None
) -> Any:
    def on_values(values: Tensor, dims: list[int], keepdim: bool) -> Tensor:
        return torch.linalg.vector_norm(values, ord, dims, keepdim)

    x = x if dtype is None else around(x, x._values.to(dtype))
    return _reduced(function, x, dim, keepdim, on_values, lambda splits, values: statistics.norms(splits, values, ord))


@rule("norm")
def norm(
    function: Function, /, input: Base, p: Any = "fro", dim: Any = None, keepdim: bool = False, dtype: Any = None
) -> Any:
    """along `dim`, which counts the batch as 0."""
    if p == "nuc":
        refuse(function, "has no nuclear norm for a ragged tensor")
    return vector_norm(function, input, 2 if p is None or p == "fro" else p, dim, keepdim, dtype=dtype)


@rule("linalg_norm")
def linalg_norm(function: Function, /, input: Base, ord: Any = None, dim: Any = None, *args: Any, **kwargs: Any) -> Any:
    if ord is not None and ord != "fro" and len(_axes(function, input, dim)) > 1:
        refuse(function, "has no matrix norms for a ragged tensor", "use torch.linalg.vector_norm, or x.map(function)")
    return norm(function, input, ord, dim, *args, **kwargs)


@rule("normalize")
def normalize(function: Function, /, input: Base, p: float = 2.0, dim: Any = 1, eps: float = 1e-12) -> Any:
    return pointwise(torch.div, input, vector_norm(function, input, p, dim, True).clamp_min(eps))


@rule("max min argmax argmin median nanmedian")
def chosen(function: Function, /, input: Any, dim: Any = None, keepdim: bool = False, *, other: Any = None) -> Any:
    """along `dim`, which counts the batch as 0. An empty row has the index -1."""
    name = title(function)
    if isinstance(dim, (Base, Tensor)) or other is not None:
        return pointwise(function, input, dim if other is None else other)
    if dim is None:
        if name.startswith("arg"):
            refuse(function, "needs dim", f"use dim={input.num_axes - 1} for each row, or x.values.{name}() for all")
        return function(input._values)
    if isinstance(dim, (tuple, list)):
        raise TypeError(f"{name} takes one dim, not {dim}; amax and amin take several")
    (axis,) = _axes(function, input, dim)
    values = input._values
    if axis >= input.num_axes:
        return around(input, function(values, axis - input.num_axes + 1, keepdim))
    lanes, indexes = lanes_along(input._shape, [axis]), places_on(input._shape, axis, values.size(0))
    if lanes.order is not None:
        values, indexes = gather(values, lanes.order), gather(indexes, lanes.order)
    positions, filler = _positions(function, lanes.splits, values)
    kept = [axis] if keepdim else []
    indices = _shaped(input, lanes, gather(indexes, positions.flatten(), -1).view_as(positions).long(), kept)
    if name.startswith("arg"):
        return indices
    return Sorted(_shaped(input, lanes, reduce.picked(values, positions, filler), kept), indices)


def _positions(function: Function, splits: Tensor, values: Tensor) -> tuple[Tensor, float]:
    """Where in `values` each row's choice is, and the value that an empty row gives."""
    name = title(function)
    if not name.endswith("median"):
        largest = name.endswith("max")
        return statistics.first_extremes(splits, values, largest), reduce.finite_bound(values.dtype, largest)
    (found,) = by_length(splits, values.detach(), lambda rows: function(rows, 1)[1], reduces=True)
    positions = (found + per_element(splits[:-1], found)).masked_fill(per_element(splits.diff() == 0, found), -1)
    return positions.int(), math.nan if values.is_floating_point() else 0
