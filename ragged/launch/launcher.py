"""The one way to run a kernel: check the arguments, pack them, and hand them to the device's build."""

import struct
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import torch
from torch import Tensor

from ragged import _native
from ragged.launch import gpu
from ragged.launch.signature import Field, fields_of, layout

# The tests of the emulated build replace these three.
HOST_KERNELS: dict[str, Callable[[bytes, int, int], None]] = dict(_native.host_kernels())
ITEMS_PER_TEAM = {"cpu": 1 << 15, "cuda": 1 << 11}
host_threads = torch.get_num_threads


def teams_for(items: int, device: torch.device) -> int:
    """How many teams share flat work. Never a function of the thread count, so neither are results."""
    return -(-items // ITEMS_PER_TEAM.get(device.type, 1))


def lanes_for(teams: int, device: torch.device) -> int:
    """How many of `teams` teams may run at once, and so need scratch memory of their own."""
    return min(teams, host_threads()) if device.type == "cpu" else teams


@cache
def packer(kernel: str) -> struct.Struct:
    return struct.Struct(layout(fields_of(kernel)))


def _flatten(fields: tuple[Field, ...], given: Mapping[str, Any], device: torch.device, flat: list[Any]) -> None:
    if len(given) != len(fields):
        raise TypeError(f"a kernel takes {[field.name for field in fields]}, not {list(given)}")
    for field in fields:
        value = given[field.name]
        if field.members:
            _flatten(field.members, value, device, flat)
        elif field.dtype is None:
            flat.append(value)
        elif value is None:
            flat += (0, 0)
        else:
            _check(field, value, device)
            flat += (value.data_ptr(), value.numel() // field.width)


def _check(field: Field, tensor: Tensor, device: torch.device) -> None:
    if tensor.device != device:
        raise ValueError(f"mixed devices: {field.name} is on {tensor.device}, and the rest on {device}")
    if tensor.dtype != field.dtype:
        raise TypeError(f"{field.name} must be {field.dtype}, not {tensor.dtype}")
    if not tensor.is_contiguous():
        raise ValueError(f"{field.name} must be contiguous")


def launch(kernel: str, device: torch.device, teams: int, /, **arguments: Any) -> None:
    """Run `teams` teams of a registered kernel, named as in its REGISTER line.

    Arguments go by the names of the kernel's fields: a tensor (or None, for an empty one) for a
    Span, a dict for a nested struct, and a number otherwise.
    """
    if device.type not in ITEMS_PER_TEAM:
        raise ValueError(f"the device {device} is not supported; use the CPU or CUDA")
    flat: list[Any] = []
    _flatten(fields_of(kernel), arguments, device, flat)
    if teams == 0:
        return
    packed = packer(kernel).pack(*flat)
    if device.type == "cuda":
        gpu.run(kernel, packed, teams, device)
    else:
        HOST_KERNELS[kernel](packed, teams, host_threads())
