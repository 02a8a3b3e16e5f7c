"""The floating dtypes that kernels read where they lie (cuda/losses/formats.h)."""

import platform

import torch
from torch import Tensor

# A kernel's template arguments: the stored type, the type that it computes in, and the conversion.
FORMATS = {
    torch.float16: "int16, float, Float16Format",
    torch.bfloat16: "int16, float, BFloat16Format",
    torch.float32: "float, float, NativeFormat",
    torch.float64: "double, double, NativeFormat",
}
_MEMBERS = {torch.float32: "singles", torch.float64: "doubles", torch.float16: "halves", torch.bfloat16: "bfloats"}
_NO_FLOATS: dict[str, Tensor | None] = dict.fromkeys(_MEMBERS.values())

# What this CPU does quickly.
HAS_WIDE_VECTORS = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
HAS_FUSED_PRODUCTS = HAS_WIDE_VECTORS or platform.machine() != "x86_64"


def any_floats(values: Tensor | None) -> dict[str, Tensor | None]:
    """The kernels' `AnyFloats`."""
    if values is None:
        return _NO_FLOATS
    return _NO_FLOATS | {_MEMBERS[values.dtype]: values.view(torch.int16) if values.itemsize == 2 else values}


def some_floats(values: Tensor | None) -> dict[str, Tensor | None]:
    """The kernels' `SomeFloats`."""
    is_double = values is not None and values.dtype is torch.float64
    return {"singles": None if is_double else values, "doubles": values if is_double else None}


def check_floats(tensor: Tensor, name: str) -> None:
    if not isinstance(tensor, Tensor) or tensor.dtype not in FORMATS:
        found = tensor.dtype if isinstance(tensor, Tensor) else type(tensor).__name__
        raise TypeError(f"{name} must be a float16, bfloat16, float32 or float64 tensor, not {found}")


def result_dtype(*tensors: Tensor) -> torch.dtype:
    """float64 if any input is, and otherwise float32."""
    return torch.float64 if torch.float64 in [tensor.dtype for tensor in tensors] else torch.float32
