"""The only code that needs a GPU to run: NVRTC compiles a kernel on first use, and CuPy launches it."""

import logging
import os
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from types import ModuleType
from typing import Any

import numpy as np
import torch

from ragged import _native
from ragged.launch.signature import cuda_source

TEAM_SIZE = 256
# Fused multiply-add would round differently from the host. Warning 177 is for unused constants.
OPTIONS = ("--std=c++17", "--fmad=false", "--diag-suppress=177")
NOTICE_SECONDS = 1.0
# A kernel that is ready sooner than this came from CuPy's cache on disk.
_LEAST_COMPILE_SECONDS = 0.05

_compile_seconds = 0.0  # That launches in this process have waited, in all.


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


def team_size(kernel: str) -> int:
    """An instantiation with "Wide" in its name has twice the workers, and a multiprocessor to itself."""
    if kernel.startswith("LmSearch"):  # Its states are large, and half the workers may have twice the registers.
        return TEAM_SIZE // 2
    return 2 * TEAM_SIZE if "Wide" in kernel else TEAM_SIZE


def _load(kernel: str) -> Any:
    """Onto the current device. CuPy compiles the kernel unless its cache on disk has it."""
    return _cupy().RawModule(code=cuda_source(kernel, team_size(kernel)), options=OPTIONS).get_function("fsa_kernel")


@cache
def _compiled(kernel: str, device_index: int) -> Any:
    """The kernel, loaded on the current device, which is `device_index`.

    One call may compile a dozen kernels that each take under a second, so the notice goes by their sum.
    """
    global _compile_seconds
    start = time.perf_counter()
    function = _load(kernel)
    if (seconds := time.perf_counter() - start) >= _LEAST_COMPILE_SECONDS:
        if _compile_seconds <= NOTICE_SECONDS < _compile_seconds + seconds:
            logging.getLogger("ragged").warning(
                "ragged-fsa is compiling GPU kernels, which are then kept on disk. "
                "`fsa info --warm` compiles them all ahead of time."
            )
        _compile_seconds += seconds
    return function


def warm(device_index: int) -> Iterator[str]:
    """Put every kernel for this GPU into CuPy's cache on disk, and yield each one's name when it is there."""
    cuda = _cupy().cuda

    def load(kernel: str) -> str:
        with cuda.Device(device_index):
            try:
                _load(kernel)
            except Exception as error:  # CuPy, NVRTC and the driver each have errors of their own.
                raise RuntimeError(f"{kernel} does not compile for GPU {device_index}: {error}") from error
        return kernel

    with ThreadPoolExecutor(min(os.cpu_count() or 1, 16)) as pool:  # NVRTC runs without the GIL.
        yield from pool.map(load, _native.host_kernels())


def run(kernel: str, arguments: bytes, teams: int, device: torch.device) -> None:
    """Queue a kernel on torch's current stream, whose order also keeps the memory of freed arguments intact."""
    cuda = _cupy().cuda
    stream = _Stream(torch.cuda.current_stream(device))
    with torch.cuda.device(device), cuda.Device(device.index), cuda.Stream.from_external(stream):
        _compiled(kernel, device.index)((teams,), (team_size(kernel),), (np.void(arguments),))
