"""The only code that needs a GPU to run: NVRTC compiles a kernel on first use, and CuPy launches it."""

from functools import cache
from types import ModuleType
from typing import Any

import numpy as np
import torch

from ragged.launch.signature import cuda_source

TEAM_SIZE = 256
# Fused multiply-add would round differently from the host. Warning 177 is for unused constants.
OPTIONS = ("--std=c++17", "--fmad=false", "--diag-suppress=177")


class _Stream:
    """A torch stream as `cupy.cuda.Stream.from_external` takes it; torch's own qualify only from 2.10."""

    def __init__(self, stream: torch.cuda.Stream) -> None:
        self.handle = stream.cuda_stream

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.handle


def _cupy() -> ModuleType:
    try:
        import cupy
    except ImportError as error:
        major = (torch.version.cuda or "13").split(".")[0]
        raise RuntimeError(f"CUDA tensors need CuPy: pip install cupy-cuda{major}x") from error
    return cupy


@cache
def _compiled(kernel: str, device_index: int) -> Any:
    """The kernel, loaded on the current device, which is `device_index`."""
    return _cupy().RawModule(code=cuda_source(kernel, TEAM_SIZE), options=OPTIONS).get_function("fsa_kernel")


def run(kernel: str, arguments: bytes, teams: int, device: torch.device) -> None:
    """Queue a kernel on torch's current stream, whose order also keeps the memory of freed arguments intact."""
    cuda = _cupy().cuda
    stream = _Stream(torch.cuda.current_stream(device))
    with torch.cuda.device(device), cuda.Device(device.index), cuda.Stream.from_external(stream):
        _compiled(kernel, device.index)((teams,), (TEAM_SIZE,), (np.void(arguments),))
