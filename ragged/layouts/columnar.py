"""Arrow and Awkward arrays, which are also offsets over flat values. Both libraries are optional."""

import importlib
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ragged.shape import RaggedShape, checked_shape, layers_of


def _optional(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise ImportError(f"this conversion needs {name}: pip install {name}") from error


def _as_numpy(shape: RaggedShape, values: Tensor) -> tuple[list[Any], Any]:
    """Row splits from the inside out, copied because ours must never change; and the values. NumPy has no bfloat16."""
    values = values.float() if values.dtype is torch.bfloat16 else values
    return [splits.numpy(force=True).copy() for splits in reversed(layers_of(shape))], values.contiguous().numpy(
        force=True
    )


def _from_numpy(offsets: list[Any], values: Any, dense: list[int]) -> tuple[RaggedShape, Tensor]:
    if values.dtype.kind not in "biufc":
        raise TypeError(f"a ragged tensor holds numbers, not {values.dtype}")
    shape = checked_shape([torch.from_numpy(np.array(splits, dtype=np.int64)) for splits in offsets])
    # Torch has no read-only tensors, and writing to a mapped file would crash.
    values = np.require(values, requirements=["C", "W"])
    return shape, torch.from_numpy(values).view(shape.numel(), *dense)


def to_arrow(shape: RaggedShape, values: Tensor) -> Any:
    arrow = _optional("pyarrow")
    layers, flat = _as_numpy(shape, values)
    array = arrow.array(flat.reshape(-1))
    for dim in range(flat.ndim - 1, 0, -1):
        kind = arrow.list_(array.type, flat.shape[dim])
        array = arrow.Array.from_buffers(kind, int(np.prod(flat.shape[:dim])), [None], children=[array])
    for splits in layers:
        array = arrow.ListArray.from_arrays(splits, array)
    return array


def from_arrow(array: Any) -> tuple[RaggedShape, Tensor]:
    arrow = _optional("pyarrow")
    if isinstance(array, arrow.ChunkedArray):
        array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    offsets: list[Any] = []
    sizes: list[int | None] = []  # [axis - 1], None where ragged
    while True:
        if array.null_count:
            position = array.is_null().to_numpy(zero_copy_only=False).argmax()
            raise ValueError(f"entry {position} of axis {len(offsets)} is null, which a ragged tensor cannot hold")
        if not hasattr(array, "value_lengths"):
            break
        lengths = array.value_lengths().to_numpy()
        offsets.append(np.concatenate([[0], lengths.cumsum(dtype=np.int64)]))
        sizes.append(getattr(array.type, "list_size", None))
        array = array.flatten()
    if not offsets:
        raise TypeError(f"expected an Arrow array of lists, not of {array.type}")
    values = array.to_numpy(zero_copy_only=False) if array.type != arrow.null() else np.zeros(0, np.float32)
    buffer = array.buffers()[-1]
    is_flat = arrow.types.is_integer(array.type) or arrow.types.is_floating(array.type)
    if is_flat and len(values) and buffer.is_mutable:  # Arrow's own view is always read-only.
        values = np.frombuffer(buffer, values.dtype, len(values), array.offset * values.itemsize)
    dense: list[Any] = []
    while len(offsets) > 1 and sizes[-1] is not None:
        dense.insert(0, sizes.pop())
        offsets.pop()
    return _from_numpy(offsets, values, dense)


def to_awkward(shape: RaggedShape, values: Tensor) -> Any:
    awkward = _optional("awkward")
    layers, flat = _as_numpy(shape, values)
    content = awkward.contents.NumpyArray(flat)
    for splits in layers:
        content = awkward.contents.ListOffsetArray(awkward.index.Index32(splits), content)
    return awkward.Array(content)


def from_awkward(array: Any) -> tuple[RaggedShape, Tensor]:
    awkward = _optional("awkward")
    array = awkward.Array(array)
    offsets: list[Any] = []
    while True:
        if array.layout.is_option:
            if len(missing := np.flatnonzero(awkward.to_numpy(awkward.is_none(array)))):
                raise ValueError(
                    f"entry {missing[0]} of axis {len(offsets)} is None, which a ragged tensor cannot hold"
                )
            array = awkward.drop_none(array, axis=0)
        if array.ndim == 1 or (offsets and array.layout.purelist_isregular):
            break
        offsets.append(np.concatenate([[0], awkward.to_numpy(awkward.num(array, axis=1)).cumsum()]))
        array = awkward.flatten(array, axis=1)
    if not offsets:
        raise TypeError(f"expected an Awkward array of lists, not {array.type}")
    values = awkward.to_numpy(array, allow_missing=False)
    return _from_numpy(offsets, values, list(values.shape[1:]))
