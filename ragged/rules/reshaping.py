"""Regrouping and cutting dimensions. `ragged.tensor` has the rules that join tensors."""

import math
from typing import Any

import torch

from ragged.methods.base import Base
from ragged.ops.transpose import permuted
from ragged.rules.broadcast import aligned
from ragged.rules.table import Function, around, axis_of, check_only_ragged, dense_dim, refuse, rule, title
from ragged.sizes import RaggedSize

_MOVED = "use x.to_padded() for that. The layers of ragged.nn, attention among them, take [row][step][feature]"


def _listed(sizes: tuple[Any, ...]) -> list[Any]:
    """Sizes or dimensions, given one by one or as one sequence."""
    return list(sizes[0] if len(sizes) == 1 and isinstance(sizes[0], (tuple, list)) else sizes)


@rule("flatten")
def flatten(function: Function, /, input: Any, start_dim: int = 0, end_dim: int = -1) -> Any:
    """as `merge_axes`: the result is a plain tensor if no ragged axis is left."""
    first, last = axis_of(input, start_dim), axis_of(input, end_dim)
    if input.num_axes <= first <= last:
        return around(input, input._values.flatten(first - input.num_axes + 1, last - input.num_axes + 1))
    if first == 0 and last >= input.num_axes - 1:
        return input._values.flatten(0, last - input.num_axes + 1)
    return input.merge_axes(first, last)


@rule("unflatten")
def unflatten(function: Function, /, input: Base, dim: int, sizes: Any) -> Any:
    """of a dense dimension. `split_axis` groups a ragged one."""
    return around(input, input._values.unflatten(dense_dim(function, input, dim, "use x.split_axis"), sizes))


@rule("unsqueeze")
def unsqueeze(function: Function, /, input: Any, dim: int) -> Any:
    return input.unsqueeze(dim)


@rule("squeeze")
def squeeze(function: Function, /, input: Base, dim: Any = None) -> Any:
    """of dense dimensions: those of `dim`, or else all of size 1."""
    if dim is None:
        dims = list(range(1, input._values.ndim))
    else:
        dims = [dense_dim(function, input, each, "use x.merge_axes, or an index of 0") for each in _listed((dim,))]
    return around(input, input._values.squeeze(dims) if dims else input._values)


def _permuted(function: Function, input: Base, axes: list[int]) -> Any:
    num_axes = input.num_axes
    if axes[:num_axes] == list(range(num_axes)):
        return around(input, input._values.permute(0, *[axis - num_axes + 1 for axis in axes[num_axes:]]))
    if axes[0] != 0:
        refuse(function, "would move the batch", _MOVED)
    return input._of(*permuted(input._shape, input._values, axes))


@rule("transpose swapaxes swapdims")
def transpose(function: Function, /, input: Base, dim0: int, dim1: int) -> Any:
    """within each item. It copies the values if either dimension is ragged, and they must then make rectangles."""
    first, second, axes = axis_of(input, dim0), axis_of(input, dim1), list(range(input.ndim))
    axes[first], axes[second] = second, first
    return input if first == second else _permuted(function, input, axes)


@rule("permute")
def permute(function: Function, /, input: Base, *listed: Any, dims: Any = None) -> Any:
    """within each item, as `transpose` is. The batch must stay first."""
    axes = [axis_of(input, dim) for dim in (_listed(listed) if dims is None else dims)]
    if sorted(axes) != list(range(input.ndim)):
        raise ValueError(f"dims must name each of the {input.ndim} dimensions once, but are {axes}")
    return _permuted(function, input, axes)


@rule("movedim moveaxis")
def movedim(function: Function, /, input: Base, source: Any, destination: Any) -> Any:
    """within each item, as `transpose` is."""
    sources, places = [[axis_of(input, dim) for dim in _listed((each,))] for each in (source, destination)]
    if not len(sources) == len(places) == len(set(sources)) == len(set(places)):
        raise ValueError(f"source and destination must name as many dimensions, each once; not {sources} and {places}")
    axes = [axis for axis in range(input.ndim) if axis not in sources]
    for place, axis in sorted(zip(places, sources)):
        axes.insert(place, axis)
    return _permuted(function, input, axes)


def _dense_sizes(function: Function, input: Base, sizes: list[Any]) -> list[int]:
    """What follows the sizes of the batch and the ragged axes, which must not change."""
    own, lead = input.size(), sizes[: input.num_axes]
    if len(lead) < input.num_axes or not all(size == -1 or size == mine for size, mine in zip(lead, own)):
        wanted = ", ".join([str(own[0]), *["-1"] * (input.num_axes - 1)])
        advice = f"begin the sizes with {wanted}, or use flatten, unflatten or split_axis"
        refuse(function, f"to {sizes} would move elements between rows", advice)
    return sizes[input.num_axes :]


@rule("view reshape")
def reshape(function: Function, /, input: Any, *listed: Any, shape: Any = None) -> Any:
    """of the dense dimensions. Give the batch and the ragged axes as `size` does, or as -1."""
    sizes, values = _listed(listed) if shape is None else list(shape), input._values
    width = math.prod(values.shape[1:])
    if sizes and not any(isinstance(size, RaggedSize) for size in sizes):
        if sizes == [-1]:
            return function(values, sizes)
        if sizes == [input.size(0), -1] and input.ndim > 2:
            return input.flatten(1)
        if sizes[0] == -1 and -1 not in sizes[1:] and math.prod(sizes[1:]) == width:  # All elements, in one list.
            return function(values, [values.size(0), *sizes[1:]])
    dense = _dense_sizes(function, input, sizes)
    known = math.prod([size for size in dense if size != -1])
    dense = [width // max(known, 1) if size == -1 else size for size in dense] if dense.count(-1) == 1 else dense
    if math.prod(dense) != width or -1 in dense:
        refuse(function, f"to {sizes} must keep the {width} numbers of each element", "use flatten or split_axis")
    return around(input, function(values, [values.size(0), *dense]))


@rule("expand broadcast_to")
def expand(function: Function, /, input: Base, *listed: Any, size: Any = None) -> Any:
    """of the dense dimensions. Give the batch and the ragged axes as `size` does, or as -1."""
    sizes = _listed(listed) if size is None else list(size)
    if len(sizes) != input.ndim:
        refuse(function, f"needs {input.ndim} sizes, not {len(sizes)}", "add dimensions with unsqueeze")
    return around(input, input._values.expand(-1, *_dense_sizes(function, input, sizes)))


@rule("repeat")
def repeat(function: Function, /, input: Base, *listed: Any) -> Any:
    """of the dense dimensions. `tile` repeats each row."""
    times = _listed(listed)
    if len(times) != input.ndim or any(each != 1 for each in times[: input.num_axes]):
        refuse(function, f"needs {input.ndim} counts, with 1 for the batch and each ragged axis", "use x.tile or cat")
    return around(input, input._values.repeat(1, *times[input.num_axes :]))


@rule("view_as reshape_as")
def reshape_as(function: Function, /, input: Any, other: Any) -> Any:
    """with the dense dimensions of a ragged tensor that has the same rows."""
    check_only_ragged(function, input)
    return getattr(input, title(function).removesuffix("_as"))(other.size())


@rule("expand_as")
def expand_as(function: Function, /, input: Any, other: Any) -> Any:
    """to the shape of a ragged tensor. The two line up as they do for `+`."""
    check_only_ragged(function, other)
    shape, (values, like) = aligned([input, other])
    return other._of(shape, values.expand_as(like))


@rule("broadcast_tensors")
def broadcast_tensors(function: Function, /, *tensors: Any) -> Any:
    shape, flat = aligned(tensors)
    operand = next(each for each in tensors if isinstance(each, Base))
    return tuple([operand._of(shape, each) for each in function(*flat)])


@rule("chunk split split_with_sizes tensor_split")
def pieces(function: Function, /, input: Any, *args: Any, dim: int = 0, **kwargs: Any) -> Any:
    """along the batch or a dense dimension, as a tuple of views."""
    args, dim = (args[:1], args[1]) if len(args) > 1 else (args, dim)
    sizes = [*args, *kwargs.values()]
    if axis_of(input, dim) > 0:
        dim = dense_dim(function, input, dim, "use slices such as x[:, :n], or x.split_axis")
        return around(input, function(input._values, *sizes, dim))
    parts = function(torch.arange(len(input), device="cpu"), *sizes, 0)
    return tuple([input[int(part[0]) : int(part[-1]) + 1] if len(part) else input[:0] for part in parts])


@rule("unbind")
def unbind(function: Function, /, input: Any, dim: int = 0) -> Any:
    if axis_of(input, dim) == 0:
        return tuple(input.unbind())
    return around(input, input._values.unbind(dense_dim(function, input, dim, "use x[:, i], or x.to_padded()")))


@rule("select")
def select(function: Function, /, input: Any, dim: int, index: int) -> Any:
    """along `dim`, which counts the batch as 0."""
    return input[(*[slice(None)] * axis_of(input, dim), index)]


@rule("narrow")
def narrow(function: Function, /, input: Any, dim: int, start: int, length: int) -> Any:
    """along the batch or a dense dimension, as a view."""
    if axis_of(input, dim) == 0:
        start = start + len(input) if start < 0 else start
        return input.arange(0, start, start + length)
    return around(input, input._values.narrow(dense_dim(function, input, dim, "use x[:, start:stop]"), start, length))
