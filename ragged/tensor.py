"""A ragged shape with a value for each element."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ragged import text
from ragged.arguments import checked
from ragged.indexes import index_select
from ragged.methods.arithmetic import Arithmetic
from ragged.methods.axes import Axes
from ragged.methods.base import checked_values
from ragged.methods.export import Export
from ragged.methods.like_torch import LikeTorch
from ragged.methods.reductions import Reductions
from ragged.methods.within_rows import WithinRows
from ragged.ops.axes import unsqueezed, with_ragged_axes
from ragged.ops.join import cat_shapes, cat_within_rows, check_same_axes
from ragged.rules.table import Function, rule, title
from ragged.shape import RaggedShape, check_axis, regular_shape, shape_of

_Parts = tuple[RaggedShape, Tensor]


class RaggedTensor(Arithmetic, Reductions, WithinRows, Axes, Export, LikeTorch):
    """Rows of different lengths, nested to any depth and stored end to end in `values`.

    Build one from nested lists, from their text, from a dense tensor, or from a shape and values,
    which may have dense dimensions after the first. Whole numbers become int32 and others float32.

    >>> rows = RaggedTensor([[1, 2], [], [3]])
    >>> rows.values.tolist(), rows.sum().tolist(), (rows - rows.min()).tolist()
    ([1, 2, 3], [3, 0, 3], [[0, 1], [], [0]])
    """

    __slots__ = ()

    def __init__(
        self,
        data: Any = None,
        dtype: Any = None,
        device: torch.device | str | None = None,
        *,
        shape: RaggedShape | None = None,
        value: Tensor | None = None,
        s: str | None = None,
        tensor: Tensor | None = None,
        _shape: RaggedShape | None = None,
        _values: Tensor | None = None,
    ) -> None:
        """`data` is the lists, text, tensor or shape. `dtype` and `device` are those of the values; after a shape, the
        second argument is the values themselves. `shape`, `value`, `s` and `tensor` are k2's keywords for the same
        things.
        """
        if _shape is not None:  # From `dataclasses.replace`.
            data, value = _shape, _values
        if data is None:
            data = next((given for given in (shape, s, tensor) if given is not None), None)
        if isinstance(data, RaggedShape):
            self._shape, self._values = data, checked_values(data, dtype if value is None else value)
        elif not (dtype is None or isinstance(dtype, torch.dtype)):
            raise TypeError(f"dtype must be one of torch's, not {type(dtype).__name__}")
        elif isinstance(data, Tensor):
            if data.ndim < 2:
                raise ValueError(f"a ragged tensor needs two axes or more, but this tensor has {data.ndim}")
            self._values = data.flatten().to(device=device, dtype=dtype)
            self._shape = regular_shape(data.shape, self._values.device)
        elif isinstance(data, (str, list, tuple)):
            layers, items = text.flatten(text.parse(data, text.read_number) if isinstance(data, str) else list(data))
            values = _tensor_of(items, dtype, "cpu" if device is None else device)
            splits = [torch.tensor(layer, dtype=torch.int32, device=values.device) for layer in layers]
            self._shape, self._values = shape_of(splits, len(items)), values
        else:
            raise TypeError(f"a RaggedTensor takes lists, text, a tensor, or a shape and values; not {type(data)}")

    @staticmethod
    def cat(srcs: Sequence[RaggedTensor], axis: int) -> RaggedTensor:
        """Join `srcs` along `axis`: k2's spelling of `ragged.cat`."""
        return cat(srcs, axis)


def _tensor_of(items: list[Any], dtype: torch.dtype | None, device: torch.device | str) -> Tensor:
    """Integers too large for int32 stay int64."""
    if dtype is None and all(type(item) is int and -(2**31) <= item < 2**31 for item in items):
        dtype = torch.int32
    try:
        return torch.tensor(items, dtype=dtype, device=device)
    except (TypeError, ValueError, OverflowError, RuntimeError) as error:
        if all(isinstance(item, numbers.Number) for item in items) and isinstance(error, RuntimeError):
            raise  # Torch's own, about memory or the device.
        raise TypeError(f"the lists must hold numbers that fit their dtype: {error}") from None


def _parts_of(tensors: Sequence[RaggedTensor | Tensor]) -> tuple[list[_Parts], int]:
    """The inputs, given the same number of ragged axes, and their number of dimensions."""
    if not len(tensors):
        raise ValueError("there is nothing to join")
    parts, ndim, num_axes = [], 0, 2
    for i, tensor in enumerate(tensors):
        if not isinstance(tensor, RaggedTensor):
            if not isinstance(tensor, Tensor) or tensor.ndim < 2:
                raise TypeError(f"input {i} must be a RaggedTensor, or a tensor of 2 dimensions or more")
            tensor = RaggedTensor(regular_shape(tensor.shape[:2], tensor.device), tensor.flatten(0, 1))
        shape, values = tensor._shape, tensor._values
        axes = len(shape._sizes)
        if i and axes + values.ndim - 1 != ndim:
            raise ValueError(f"input {i} has {tensor.ndim} axes, but input 0 has {ndim}")
        parts.append((shape, values))
        ndim, num_axes = axes + values.ndim - 1, max(num_axes, axes)
    return parts if ndim == 2 else [with_ragged_axes(*part, num_axes) for part in parts], ndim


def _check_sizes(parts: list[_Parts], same_axes: int, free_axis: int) -> None:
    """The inputs must agree on their leading axes, and on every dense dimension but one."""
    first_shape, first = parts[0]
    for i, (shape, values) in enumerate(parts[1:], 1):
        check_same_axes(shape, first_shape, min(same_axes, shape.num_axes), f"input {i}", "input 0")
        for dim in range(1, values.ndim):
            if (axis := shape.num_axes + dim - 1) != free_axis and values.size(dim) != first.size(dim):
                raise ValueError(
                    f"input {i} has size {values.size(dim)} on axis {axis}, but input 0 has size {first.size(dim)}"
                )


def _joined(parts: list[_Parts], axis: int) -> RaggedTensor:
    shapes, values = zip(*parts)
    if axis == 0:
        return RaggedTensor._of(cat_shapes(shapes), torch.cat(values))
    if (dim := axis - shapes[0].num_axes + 1) > 0:
        return RaggedTensor._of(shapes[0], torch.cat(values, dim))
    return RaggedTensor._of(*cat_within_rows(shapes, values, axis))


def _axis_or_dim(axis: int, dim: int | None, ndim: int) -> int:
    if dim is None:
        return check_axis(axis, ndim)
    if axis:
        raise TypeError("give axis or dim, not both")
    return check_axis(dim, ndim, name="dim")


@checked
def cat(
    srcs: Sequence[RaggedTensor | Tensor] = (), axis: int = 0, *, tensors: Any = None, dim: int | None = None
) -> RaggedTensor:
    """Join along `axis` or `dim`, as `torch.cat` does. Only later ragged axes may differ between the inputs.

    The inputs may be passed as `tensors`, or under k2's name for them, `srcs`.
    """
    parts, ndim = _parts_of(srcs if tensors is None else tensors)
    axis = _axis_or_dim(axis, dim, ndim)
    _check_sizes(parts, axis, axis)
    return _joined(parts, axis)


@checked
def stack(tensors: Sequence[RaggedTensor | Tensor], axis: int = 0, *, dim: int | None = None) -> RaggedTensor:
    """Join `tensors` along a new `axis` or `dim`, as `torch.stack` does. Later ragged axes may differ between them."""
    parts, ndim = _parts_of(tensors)
    axis = _axis_or_dim(axis, dim, ndim + 1)
    _check_sizes(parts, axis, -1)
    return _joined([unsqueezed(*part, axis) for part in parts], axis)


@rule("cat concat concatenate stack")
def _join(function: Function, /, tensors: Sequence[RaggedTensor | Tensor], dim: int = 0) -> RaggedTensor:
    return stack(tensors, dim=dim) if title(function) == "stack" else cat(tensors, dim=dim)


@checked
def index(src: Tensor, indexes: RaggedTensor, default_value: float | None = None) -> RaggedTensor:
    """`src[i]` in the place of each i of `indexes`, and `default_value` (or 0) in the place of -1."""
    return indexes.with_values(index_select(src, indexes.values, default_value or 0))


@checked
def index_and_sum(src: Tensor, indexes: RaggedTensor) -> Tensor:
    """The sum of `src` over each row of `indexes`, as [row]. An index of -1 counts for nothing."""
    return index(src, indexes).sum()


create_ragged_tensor = RaggedTensor

# Both check their state, so a plain `torch.load` may rebuild them.
torch.serialization.add_safe_globals([RaggedShape, RaggedTensor])
