"""Floats as kernels read and write them: in their own dtype (cuda/losses/formats.h), and in fresh memory."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

# A kernel's template arguments: the stored type, the type that it computes in, and the conversion.
FORMATS = {
    torch.float16: "int16, float, Float16Format",
    torch.bfloat16: "int16, float, BFloat16Format",
    torch.float32: "float, float, NativeFormat",
    torch.float64: "double, double, NativeFormat",
}
MIN_HUGE_BYTES = 1 << 22


def check_floats(tensor: Tensor, name: str) -> None:
    if not isinstance(tensor, Tensor) or tensor.dtype not in FORMATS:
        found = tensor.dtype if isinstance(tensor, Tensor) else type(tensor).__name__
        raise TypeError(f"{name} must be a float16, bfloat16, float32 or float64 tensor, not {found}")


def result_dtype(*tensors: Tensor) -> torch.dtype:
    """float64 if any input is, and otherwise float32."""
    return torch.float64 if any(tensor.dtype is torch.float64 for tensor in tensors) else torch.float32


def fresh(like: Tensor, shape: Sequence[int], dtype: torch.dtype | None = None) -> Tensor:
    """`like.new_empty`. NumPy asks Linux for huge pages, which cost far less to touch for the first time."""
    size = math.prod(shape) * (dtype or like.dtype).itemsize
    if not like.is_cpu or size < MIN_HUGE_BYTES:
        return like.new_empty(shape, dtype=dtype)
    try:
        block = np.empty(size + 64, np.uint8)
    except MemoryError as error:
        raise RuntimeError(f"out of memory in a loss: {error}") from error
    storage = torch.from_numpy(block[-block.ctypes.data % 64 :][:size]).untyped_storage()  # On a cache line.
    return like.new_empty(0, dtype=dtype).set_(storage).resize_(shape)  # Not a view, so it may be edited in place.
