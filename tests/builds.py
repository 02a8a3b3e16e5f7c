"""Switching the launcher between the host build and the emulated one."""

import contextlib
import ctypes
import functools
from unittest import mock

import torch

from ragged import _native
from ragged.launch import launcher


def use_emulated(path):
    library = ctypes.CDLL(path)
    launcher.HOST_KERNELS = {name: functools.partial(library.launch, name.encode()) for name in launcher.HOST_KERNELS}
    launcher.ITEMS_PER_TEAM["cpu"] = 13  # So that even tiny inputs span teams.
    launcher.host_threads = lambda: 2


@contextlib.contextmanager
def host(threads=None):
    """The plain host build, whichever is in use."""
    emulating = not isinstance(launcher.HOST_KERNELS["Ranges"], _native.HostKernel)
    count = 1 if emulating else threads or torch.get_num_threads()  # The sanitizer cannot follow OpenMP.
    with mock.patch.multiple(launcher, HOST_KERNELS=_native.host_kernels(), host_threads=lambda: count):
        yield
