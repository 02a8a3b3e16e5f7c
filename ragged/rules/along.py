"""Scans, sorts and selections along one dimension, ragged or dense."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ragged.indexes import count_up, gather, inverse, ranges
from ragged.methods.base import Base, Sorted
from ragged.ops.columns import per_element
from ragged.ops.join import check_same_axes
from ragged.ops.lanes import by_length, lanes_along, places_on
from ragged.ops.scan import cumsum_rows
from ragged.ops.softmax import softmax_rows
from ragged.ops.sort import sort_rows
from ragged.rules.broadcast import aligned
from ragged.rules.table import Function, around, axis_of, check_only_ragged, dense_dim, refuse, rule, title

# (row splits, values) -> new values, and for some functions the position in `values` that each came from
WithinRows = Callable[[Tensor, Tensor], tuple[Tensor, Tensor | None]]


def inner_axis(function: Function, input: Base, dim: Any) -> int:
    """`dim`, which must be given and must not be the batch."""
    rows = f"use dim={input.num_axes - 1} for each row"
    if dim is None:
        refuse(function, "needs dim", f"{rows}, or dim=-1")
    axis = axis_of(input, dim)
    if axis == 0:
        refuse(function, "along dim 0 would mix rows of different lengths", f"{rows}, or x.to_padded()")
    return axis


def _along(function: Function, input: Base, dim: Any, on_values: Function, within: WithinRows) -> Any:
    """A result of the input's shape, from `on_values(values, dimension)` if `dim` is dense."""
    axis, values = inner_axis(function, input, dim), input._values
    if axis >= input.num_axes:
        return around(input, on_values(values, axis - input.num_axes + 1))
    _, splits, order = lanes_along(input._shape, [axis])
    result, sources = within(splits, values if order is None else gather(values, order))
    if order is not None:
        back = inverse(order, values.size(0))
        result, sources = gather(result, back), None if sources is None else order[gather(sources, back)]
    if sources is None:
        return around(input, result)
    return Sorted(around(input, result), around(input, places_on(input._shape, axis, values.size(0))[sources].long()))


def _cast(input: Base, dtype: torch.dtype | None) -> Base:
    return input if dtype is None else around(input, input._values.to(dtype))


@rule("softmax log_softmax softmin special_softmax special_log_softmax")
def softmax(function: Function, /, input: Base, dim: Any = None, dtype: Any = None, _stacklevel: int = 0) -> Any:
    name = title(function)

    def within(splits: Tensor, values: Tensor) -> tuple[Tensor, None]:
        return softmax_rows(splits, -values if name == "softmin" else values, logs=name == "log_softmax"), None

    return _along(function, _cast(input, dtype), dim, function, within)


@rule("cumsum cumprod logcumsumexp cummax cummin")
def scan(function: Function, /, input: Base, dim: Any = None, *, dtype: torch.dtype | None = None) -> Any:
    """along `dim`, which counts the batch as 0."""

    def within(splits: Tensor, values: Tensor) -> tuple[Tensor, Tensor | None]:
        if title(function) == "cumsum":
            return cumsum_rows(splits, values.long() if values.dtype is torch.int32 else values, False), None
        result, *indexes = by_length(splits, values, lambda rows: function(rows, 1))
        if not indexes:
            return result, None
        return result, indexes[0].int() + per_element(ranges(splits, values.size(0), splits, 0), values)

    result = _along(function, _cast(input, dtype), dim, function, within)
    return result if dtype is None else _cast(result, dtype)


@rule("sort argsort")
def sort(function: Function, /, input: Base, dim: int = -1, descending: bool = False, stable: Any = None) -> Any:
    """along `dim`, which counts the batch as 0. It is stable."""
    result = _along(
        function,
        input,
        dim,
        lambda values, dim: values.sort(dim=dim, descending=descending, stable=True),
        lambda splits, values: sort_rows(splits, values, descending),
    )
    return result.indices if title(function) == "argsort" else result


@rule("topk")
def topk(function: Function, /, input: Any, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Any:
    axis = inner_axis(function, input, dim)
    if axis == input.num_axes - 1:
        values, indices = input.topk(k, axis, largest)
        return Sorted(values, indices.long())
    advice = "use sort along it, and then a slice"
    return around(input, function(input._values, k, dense_dim(function, input, dim, advice), largest, sorted))


@rule("flip")
def flip(function: Function, /, input: Any, *listed: Any, dims: Any = None) -> Any:
    """along each of `dims`, which count the batch as 0."""
    dims = listed if dims is None else dims
    dims = dims[0] if len(dims) == 1 and isinstance(dims[0], (tuple, list)) else dims
    for axis in [axis_of(input, dim) for dim in dims]:
        if axis >= input.num_axes:
            input = around(input, input._values.flip(axis - input.num_axes + 1))
        elif axis == input.num_axes - 1:
            input = input.reverse()
        else:
            input = input[(*[slice(None)] * axis, slice(None, None, -1))]
    return input


@rule("roll")
def roll(function: Function, /, input: Base, shifts: Any, dims: Any = None) -> Any:
    """along each of `dims`, which count the batch as 0."""
    shifts, dims = (each if isinstance(each, (tuple, list)) else [each] for each in (shifts, dims))
    if len(shifts) != len(dims):
        raise ValueError(f"roll needs as many dims as shifts, but has {len(dims)} and {len(shifts)}")
    for shift, dim in zip(shifts, dims):
        input = _rolled(function, input, shift, dim)
    return input


def _rolled(function: Function, input: Base, shift: int, dim: int) -> Any:
    def within(splits: Tensor, values: Tensor) -> tuple[Tensor, None]:
        count = values.size(0)
        starts, lengths = ranges(splits, count, splits, 0), ranges(splits, count, splits.diff(), 0)
        moved = (torch.arange(count, device=values.device) - starts - shift) % lengths
        return gather(values, starts + moved.int()), None

    return _along(function, input, dim, lambda values, dim: values.roll(shift, dim), within)


@rule("diff")
def diff(function: Function, /, input: Any, n: int = 1, dim: int = -1, prepend: Any = None, append: Any = None) -> Any:
    """along `dim`, which counts the batch as 0."""
    axis = inner_axis(function, input, dim)
    if n < 0:
        raise ValueError(f"n cannot be negative, but is {n}")
    if prepend is not None or append is not None:
        input = torch.cat([each for each in (prepend, input, append) if each is not None], axis)
    before = [slice(None)] * axis
    for _ in range(n):
        later, earlier = input[(*before, slice(1, None))], input[(*before, slice(None, -1))]
        input = later ^ earlier if input.dtype is torch.bool else later - earlier
    return input


@rule("gather")
def gathered(function: Function, /, input: Any, dim: Any, index: Any, *, sparse_grad: bool = False) -> Any:
    if not (isinstance(input, Base) and isinstance(index, Base) and index.ndim == input.ndim):
        raise TypeError("gather needs a ragged input, and a ragged index with as many dimensions")
    if inner_axis(function, input, dim) == input.num_axes - 1:
        return input.gather(index)  # type: ignore[attr-defined]
    dim = dense_dim(function, input, dim)
    if index.num_axes != input.num_axes:
        refuse(function, f"needs {input.num_axes} ragged axes in the index", "use ragged_dims when batching")
    _, (values, indexes) = aligned([input, index])
    return around(input, values.gather(dim, indexes.long(), sparse_grad=sparse_grad))


@rule("scatter scatter_add")
def scattered(function: Function, /, input: Any, dim: Any, index: Any, src: Any = None, value: Any = None) -> Any:
    """along a dense `dim`, with a ragged index."""
    src = value if src is None else src
    if not (isinstance(input, Base) and isinstance(index, Base)) or isinstance(src, Tensor):
        raise TypeError(f"{title(function)} needs a ragged input, a ragged index, and a number or a ragged source")
    if any(
        isinstance(each, Base) and (each.num_axes, each.ndim) != (input.num_axes, input.ndim) for each in (index, src)
    ):
        refuse(function, "needs the same axes in every argument", "use unsqueeze(-1), or ragged_dims when batching")
    dim = dense_dim(function, input, dim, "assign to x[mask], or use x.map(function) to run it on each row")
    _, (values, indexes, source) = aligned([input, index, src])
    return around(input, function(values, dim, indexes.long(), source))


@rule("take_along_dim")
def take_along_dim(function: Function, /, input: Any, indices: Any, dim: Any = None) -> Any:
    """along `dim`, with ragged indices."""
    return gathered(function, input, dim, indices)


@rule("index_select")
def index_select(function: Function, /, input: Any, dim: int, index: Tensor) -> Any:
    """along `dim`, which counts the batch as 0."""
    check_only_ragged(function, input, index)
    axis = axis_of(input, dim)
    if axis >= input.num_axes:
        return around(input, input._values.index_select(axis - input.num_axes + 1, index))
    if (index < 0).any():
        raise IndexError("index cannot be negative")
    return input[(*[slice(None)] * axis, index.reshape(-1))]


@rule("masked_select")
def masked_select(function: Function, /, input: Any, mask: Any) -> Any:
    check_only_ragged(function, input)
    shape, (values, marks) = aligned([input, mask])
    values, marks = (input._of(shape, each).flatten(1) for each in torch.broadcast_tensors(values, marks))
    return values.masked_select(marks)


@rule("repeat_interleave")
def repeat_interleave(function: Function, /, input: Any, repeats: Any, dim: Any = None) -> Any:
    """along `dim`, which counts the batch as 0. On the last ragged axis, `repeats` may be ragged."""
    check_only_ragged(function, input)
    axis = axis_of(input, dim) if dim is not None else inner_axis(function, input, dim)
    if axis >= input.num_axes:
        return around(input, input._values.repeat_interleave(repeats, axis - input.num_axes + 1))
    if isinstance(repeats, Base):
        check_same_axes(repeats._shape, input._shape, min(axis + 1, repeats.num_axes), "repeats", "the input")
    if axis and not (isinstance(repeats, int) or (isinstance(repeats, Base) and repeats.ndim == axis + 1)):
        raise TypeError(f"repeats must be an int, or a RaggedTensor with the first {axis + 1} axes of the input")
    repeats = repeats._values if isinstance(repeats, Base) else repeats
    return input.index(count_up(input.tot_size(axis), input.device).repeat_interleave(repeats), axis)[0]
