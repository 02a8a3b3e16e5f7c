"""The floating dtypes that kernels read where they lie (cuda/losses/formats.h)."""

import torch
from torch import Tensor

# A kernel's template arguments: the stored type, the type that it computes in, and the conversion.
FORMATS = {
    torch.float16: "int16, float, Float16Format",
    torch.bfloat16: "int16, float, BFloat16Format",
    torch.float32: "float, float, NativeFormat",
    torch.float64: "double, double, NativeFormat",
}


def check_floats(tensor: Tensor, name: str) -> None:
    if not isinstance(tensor, Tensor) or tensor.dtype not in FORMATS:
        found = tensor.dtype if isinstance(tensor, Tensor) else type(tensor).__name__
        raise TypeError(f"{name} must be a float16, bfloat16, float32 or float64 tensor, not {found}")


def result_dtype(*tensors: Tensor) -> torch.dtype:
    """float64 if any input is, and otherwise float32."""
    return torch.float64 if any(tensor.dtype is torch.float64 for tensor in tensors) else torch.float32
