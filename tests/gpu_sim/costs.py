"""Counts what a call would cost a GPU: our launches, torch's kernels, and the times that the host would wait.

The last two are inferred from the operations on pretended CUDA tensors. An operation that computes counts as one
kernel. Reading a value, making a result whose size depends on values, or a blocking copy counts as one wait.
"""

import contextlib
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from gpu_sim.build import ROOT
from pretended_gpu import Pretence, is_on_gpu
from ragged.launch import gpu

_READS = {"item", "tolist", "numpy", "equal", "allclose", "is_nonzero"}
_READS |= {f"__{name}__" for name in ("bool", "int", "float", "index", "contains", "format", "repr")}
_SIZED_BY_VALUES = {"nonzero", "argwhere", "masked_select", "unique", "unique_consecutive", "bincount"}
_FROM_DATA = {"tensor", "as_tensor", "asarray", "new_tensor"}
_MOVES = {"to", "cpu", "cuda", *_FROM_DATA}
_NO_KERNEL = ("empty", "_local_scalar", "detach", "_unsafe_view")


@dataclass
class Costs:
    launches: Counter[str] = field(default_factory=Counter)  # By kernel.
    torch_kernels: Counter[str] = field(default_factory=Counter)  # By operator.
    waits: Counter[str] = field(default_factory=Counter)  # By line of the library, and cause.

    def totals(self) -> tuple[int, int, int]:
        return self.launches.total(), self.torch_kernels.total(), self.waits.total()

    def __str__(self) -> str:
        return "{:,} launches, {:,} torch kernels, {:,} host waits".format(*self.totals())


def _on_gpu(value: object) -> bool:
    return isinstance(value, Tensor) and is_on_gpu(value)


def _caller() -> str:
    """The innermost line of the library on the stack."""
    frame, folders = sys._getframe(), (f"{ROOT}/fsa/", f"{ROOT}/ragged/")
    while frame and not frame.f_code.co_filename.startswith(folders):
        frame = frame.f_back
    return f"{frame.f_code.co_filename.removeprefix(f'{ROOT}/')}:{frame.f_lineno}" if frame else "the caller"


def _indexing_waits(index: Any, *assigned: Any) -> bool:
    """A mask is counted, and indexes and values that are on the host are copied."""
    parts = index if isinstance(index, tuple) else (index,)
    tensors = [part for part in parts if isinstance(part, Tensor)]
    if any(isinstance(part, list) for part in parts) or any(each.ndim and not _on_gpu(each) for each in tensors):
        return True
    if any(each.ndim == 0 and _on_gpu(each) for each in tensors):
        return True
    if assigned and not isinstance(assigned[0], Tensor):  # x[mask] = 0 and x[:1] = 0 are fills; x[0] = 0 is a copy.
        is_mask = len(tensors) == 1 and tensors[0].dtype == torch.bool
        return not is_mask and (bool(tensors) or all(isinstance(part, int) for part in parts))
    return any(each.dtype == torch.bool for each in tensors) or any(not _on_gpu(each) for each in assigned)


def _wait_in(name: str, args: tuple[Any, ...], kwargs: dict[str, Any], result: Any) -> str | None:
    """Why this call blocks the host, if it does."""
    if name in _MOVES or name == "copy_":
        source = args[1] if name in ("copy_", "new_tensor") else args[0]
        if _on_gpu(source) == _on_gpu(result):
            return None
        if _on_gpu(result):
            return None if kwargs.get("non_blocking") else "upload"
        return "download"
    if not args or not _on_gpu(args[0]):
        return None
    if name in ("__getitem__", "__setitem__"):
        waits = _indexing_waits(*args[1:])
    elif name == "repeat_interleave":
        waits = kwargs.get("output_size") is None and not isinstance(kwargs.get("repeats", args[:2][-1]), int)
    else:
        waits = name in _READS or name in _SIZED_BY_VALUES or (name == "where" and len(args) + len(kwargs) == 1)
    return name if waits else None


class _TorchKernels(TorchDispatchMode):
    def __init__(self, counts: Counter[str]) -> None:
        super().__init__()
        self.counts = counts
        self.is_paused = False  # The pretence makes copies of its own, which a GPU would not.

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = function.__name__
        computes = not function.is_view and not any(part in name for part in _NO_KERNEL)
        if computes and not self.is_paused and any(map(_on_gpu, tree_leaves(args))):
            self.counts[name] += 1
        return function(*args, **(kwargs or {}))


@contextlib.contextmanager
def counting(torch_kernels: bool = True) -> Iterator[Costs]:
    """The costs of a block of code. Use it within `pretended_gpu()`, which is fast, or `Simulator.gpu()`.

    Counting torch's kernels takes a dispatch mode, which is slow, and which changes how a few operators decompose.
    """
    costs, pretend, run = Costs(), Pretence.__torch_function__, gpu.run
    kernels = _TorchKernels(costs.torch_kernels)

    def launched(kernel: str, *rest: Any) -> None:
        costs.launches[kernel] += 1
        run(kernel, *rest)

    def watched(mode: Pretence, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = function.__name__, kwargs or {}
        is_factory = kwargs.get("device") is not None and name not in _MOVES
        kernels.is_paused = is_factory or name in _MOVES
        try:
            result = pretend(mode, function, types, args, kwargs)
        finally:
            kernels.is_paused = False
        if is_factory and _on_gpu(result) and "empty" not in name:
            costs.torch_kernels[name] += 1
        if name == "to" and _on_gpu(args[0]) and _on_gpu(result) and result is not args[0]:
            costs.torch_kernels["cast"] += 1
        if cause := _wait_in(name, args, kwargs, result):
            costs.waits[f"{_caller()} {cause}"] += 1
        return result

    with (
        mock.patch.object(Pretence, "__torch_function__", watched),
        mock.patch.object(gpu, "run", launched),
        kernels if torch_kernels else contextlib.nullcontext(),
    ):
        yield costs
