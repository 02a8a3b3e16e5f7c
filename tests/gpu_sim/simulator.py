"""Runs a kernel's PTX on the fibers of native/runtime.cc, in place of a GPU."""

import contextlib
import ctypes
import platform
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
import pytest
import torch

from gpu_sim import build, driver
from gpu_sim.reach import reachable
from pretended_gpu import pretended_gpu
from ragged.launch import gpu, launcher, signature

IS_SUPPORTED = (sys.platform, platform.machine()) == ("linux", "x86_64")
needs_simulator = pytest.mark.skipif(not IS_SUPPORTED, reason="the GPU simulator needs Linux on x86-64")

# Two warps to a team, and tiles so small that even tiny inputs span teams.
STRICT_TEAM, STRICT_TILE = 64, 13
ORDERS = ("forward", "reverse", "random")
# As `Stats` in native/runtime.cc.
_COUNTS = ("barriers", "shuffles", "loads", "stores", "atomics", "shared", "misses", "instructions", "cycles")
STATS = np.dtype([(name, np.uint64) for name in _COUNTS])


class Launch(NamedTuple):
    kernel: str
    stats: np.ndarray  # [block], of STATS. The last three are counted only if timed.


class KernelFault(AssertionError):
    """A race, a bad access or a divergent barrier. Tests that expect a RuntimeError do not catch it."""


class _Settings(ctypes.Structure):
    """As `Settings` in native/runtime.cc."""

    _fields_ = tuple((name, ctypes.c_int) for name in ("threads", "order", "races", "timed", "preempt"))


@cache
def _runtime() -> ctypes.CDLL:
    path = build.library((build.NATIVE / "runtime.cc").read_text(), "c++", "-O2")
    runtime = ctypes.CDLL(str(path), ctypes.RTLD_GLOBAL)  # Kernels link against it.
    runtime.rt_launch.restype = ctypes.c_char_p
    return runtime


@cache
def _loaded(ptx: Path, timed: bool, optimized: bool) -> ctypes.CDLL:
    return ctypes.CDLL(str(build.kernel_library(ptx, timed, optimized)))


@cache
def _ptx_of(kernel: str, strict: bool) -> Path:
    if strict:
        return build.ptx_file("#define FSA_CHECK_BOUNDS\n" + signature.cuda_source(kernel, STRICT_TEAM), "compute_90")
    return build.ptx_file(
        signature.cuda_source(kernel, gpu.team_size(kernel)), "sm_90"
    )  # test_nvrtc.py makes the same files.


@contextlib.contextmanager
def added_header(text: str) -> Iterator[None]:
    """Lets `launch` run the kernels of a header that is not in the extension, on the simulator only."""
    headers = {**signature._headers(), "added.h": text}
    caches = signature._structs, signature.fields_of, launcher.packer, _ptx_of
    with contextlib.ExitStack() as stack:
        for each in caches:
            each.cache_clear()
            stack.callback(each.cache_clear)
        stack.enter_context(mock.patch.object(signature, "_headers", lambda: headers))
        yield


@dataclass
class Simulator:
    """Within `with Simulator().gpu() as device`, tensors pass for CUDA ones, and their kernels run as PTX."""

    strict: bool = False  # In place of the build that a GPU gets: small teams and tiles, and every index checked.
    races: bool = True  # Check every access for a race.
    order: str = "random"  # In which threads run between barriers: one of ORDERS.
    preempt: int = 0  # Also switch threads at one access in so many.
    timed: bool = False  # Model each block's time.
    optimized: bool = False  # Build more slowly, to run faster.
    through_cupy: bool = False  # Also send each launch through the real CuPy, to a stand-in driver.
    launches: list[Launch] = field(default_factory=list, init=False)
    faults: list[str] = field(default_factory=list, init=False)

    @contextlib.contextmanager
    def gpu(self) -> Iterator[torch.device]:
        tiles = {"cuda": STRICT_TILE} if self.strict else {}
        with pretended_gpu(self.run) as device, mock.patch.dict(launcher.ITEMS_PER_TEAM, tiles):
            yield device

    def run(self, kernel: str, arguments: bytes, teams: int, device: torch.device) -> None:
        """Stands in for `ragged.launch.gpu.run`."""
        if self.through_cupy:
            driver.check_launch(kernel, arguments, teams, device)
        ptx, extents = _ptx_of(kernel, self.strict), reachable(kernel, arguments)
        runtime, library = _runtime(), _loaded(ptx, self.timed, self.optimized)
        threads = STRICT_TEAM if self.strict else gpu.team_size(kernel)
        settings = _Settings(threads, ORDERS.index(self.order), self.races, self.timed, self.preempt)
        bounds = np.array([(address, address + size) for address, size in extents], np.uint64)
        stats = np.zeros(teams, STATS)
        shared_bytes = ctypes.c_uint64.in_dll(library, "shared_bytes")
        report = runtime.rt_launch(
            *(library.fsa_kernel, shared_bytes, arguments, len(arguments), teams),
            *(bounds.ctypes, len(bounds), ctypes.byref(settings), stats.ctypes),
        )
        self.launches.append(Launch(kernel, stats))
        if found := report.decode().splitlines():
            self.faults.append(f"{kernel}: {found[0]}")
            raise KernelFault("\n".join([f"faults in {kernel}, at lines of {ptx}:", *found[:10]]))
