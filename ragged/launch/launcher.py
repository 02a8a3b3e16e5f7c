"""The one way to run a kernel: check the arguments, pack them, and hand them to the device's build."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch

from ragged import _native
from ragged.launch import gpu
from ragged.launch.signature import fields_of

CPU = torch.device("cpu")

HOST_KERNELS: dict[str, Callable[[bytes, int, int], None]] = dict(_native.host_kernels())
ITEMS_PER_TEAM = {"cpu": 1 << 15, "cuda": 1 << 11}


def teams_for(items: int, device: torch.device) -> int:
    """How many teams share flat work. Never a function of the thread count, so neither are results."""
    return -(-items // ITEMS_PER_TEAM["cpu" if device == CPU else "cuda"])


def lanes_for(teams: int, device: torch.device) -> int:
    """How many of `teams` teams may run at once, and so need scratch memory of their own."""
    return min(teams, torch.get_num_threads()) if device == CPU else teams


@cache
def packer(kernel: str) -> _native.Arguments:
    return _native.Arguments(fields_of(kernel))


def launch(kernel: str, device: torch.device, teams: int, /, **arguments: Any) -> None:
    """Run `teams` teams of a registered kernel, named as in its REGISTER line.

    Arguments go by the names of the kernel's fields: a tensor (or None, for an empty one) for a
    Span, a dict for a nested struct, and a number otherwise.
    """
    packed = packer(kernel).pack(arguments, device)
    if teams == 0:
        return
    if device == CPU:
        HOST_KERNELS[kernel](packed, teams, torch.get_num_threads())
    elif device.type == "cuda":
        gpu.run(kernel, packed, teams, device)
    else:
        raise ValueError(f"the device {device} is not supported; use the CPU or CUDA")
