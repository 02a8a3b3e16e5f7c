"""Runs a kernel's PTX on the fibers of native/runtime.cc, in place of a GPU."""

import contextlib
import ctypes
import os
import platform
import sys
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

import numpy as np
import pytest
import torch

from gpu_sim import build, driver
from gpu_sim.reach import Extent, reachable
from pretended_gpu import pretended_gpu
from ragged.launch import gpu, signature

IS_SUPPORTED = (sys.platform, platform.machine()) == ("linux", "x86_64")
needs_simulator = pytest.mark.skipif(not IS_SUPPORTED, reason="the GPU simulator needs Linux on x86-64")

ORDERS = ("forward", "reverse", "random")
# As `Stats` in native/runtime.cc.
STATS = ("barriers", "shuffles", "loads", "stores", "atomics", "shared", "misses", "instructions", "cycles")


class Launch(NamedTuple):
    kernel: str
    stats: np.ndarray  # [block], with the fields STATS. The last three are counted only if timed.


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
def _loaded(source: str, timed: bool, optimized: bool) -> ctypes.CDLL:
    return ctypes.CDLL(str(build.kernel_library(source, timed, optimized)))


_source = cache(signature.cuda_source)


@dataclass
class Simulator:
    """Within `with Simulator().gpu() as device`, tensors pass for CUDA ones, and their kernels run as PTX."""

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
        with pretended_gpu(self.run) as device:
            yield device

    def source_of(self, kernel: str) -> str:
        return _source(kernel, gpu.TEAM_SIZE)

    def prepare(self, kernels: Iterable[str]) -> None:
        """Build these side by side, rather than each on its first launch."""
        _runtime()
        with ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), 8)) as pool:
            list(pool.map(lambda kernel: _loaded(self.source_of(kernel), self.timed, self.optimized), kernels))

    def run(self, kernel: str, arguments: bytes, teams: int, device: torch.device) -> None:
        """Stands in for `ragged.launch.gpu.run`."""
        if self.through_cupy:
            driver.check_launch(kernel, arguments, teams, device)
        self.run_source(kernel, self.source_of(kernel), arguments, teams, reachable(kernel, arguments))

    def run_source(self, kernel: str, source: str, arguments: bytes, teams: int, extents: list[Extent]) -> None:
        """Run the `fsa_kernel` of a translation unit, which may touch only the memory of `extents`."""
        runtime, library = _runtime(), _loaded(source, self.timed, self.optimized)
        settings = _Settings(gpu.TEAM_SIZE, ORDERS.index(self.order), self.races, self.timed, self.preempt)
        bounds = np.array([(address, address + size) for address, size in extents], np.uint64)
        stats = np.zeros(teams, [(name, np.uint64) for name in STATS])
        shared_bytes = ctypes.c_uint64.in_dll(library, "shared_bytes")
        report = runtime.rt_launch(
            *(library.fsa_kernel, shared_bytes, arguments, len(arguments), teams),
            *(bounds.ctypes, len(bounds), ctypes.byref(settings), stats.ctypes),
        )
        self.launches.append(Launch(kernel, stats))
        if found := report.decode().splitlines():
            self.faults.append(f"{kernel}: {found[0]}")
            raise KernelFault("\n".join([f"faults in {kernel}, at lines of {build.ptx_file(source)}:", *found[:10]]))
