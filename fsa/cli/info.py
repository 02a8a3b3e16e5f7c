"""`fsa info`: describe a graph, or with no file, this installation."""

import argparse
import platform
import reprlib
import shutil
import time
from collections.abc import Iterator
from importlib import metadata
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fsa.cli.graph_files import add_input_arguments, read_graph
from fsa.core.fsa import Fsa
from fsa.core.progress import progress_bar
from fsa.core.symbols import SymbolTable
from ragged import RaggedTensor, _native
from ragged.launch import gpu

Fact = tuple[str, object]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    subject = parser.add_mutually_exclusive_group()
    subject.add_argument("graph", nargs="?", help="a graph in any format")
    subject.add_argument("--warm", action="store_true", help="compile every GPU kernel now, rather than on first use")
    add_input_arguments(parser)


def _try_kernel(device: torch.device) -> str:
    try:
        sums = RaggedTensor([[1.0, 2.0], [], [4.0]], device=device).cumsum().tolist()
    except Exception as error:  # CuPy, NVRTC and the driver each have errors of their own.
        return f"kernels fail: {' '.join(str(error).split())}"
    return "kernels work" if sums == [[1, 3], [], [4]] else f"kernels fail: a running sum of 1, 2 and 4 gave {sums}"


def _why_no_gpu() -> str:
    return "torch sees no CUDA device" if torch.version.cuda else "this torch has no CUDA"


def _warm() -> Fact:
    """GPUs of one architecture share their binaries, so only the first of them compiles."""
    if not torch.cuda.is_available():
        raise RuntimeError(f"--warm needs a GPU to compile for, but {_why_no_gpu()}")
    start, count, gpus = time.perf_counter(), len(_native.host_kernels()), torch.cuda.device_count()
    with progress_bar(count * gpus, desc="compiling", unit=" kernels") as bar:
        for index in range(gpus):
            for _ in gpu.warm(index):
                bar.update()
    return "gpu kernels", f"all {count} are compiled, after {time.perf_counter() - start:.1f} s"


def _installation() -> Iterator[Fact]:
    yield "ragged-fsa", next((each.version for each in metadata.distributions(name="ragged-fsa")), "not installed")
    yield "python", f"{platform.python_version()} on {platform.system()} {platform.machine()}"
    yield "torch", torch.__version__
    yield "numpy", np.__version__
    yield "graphviz", shutil.which("dot") or "`dot` is not installed, so there will be no pictures"
    yield "threads", torch.get_num_threads()
    yield "cpu", _try_kernel(torch.device("cpu"))
    if not torch.cuda.is_available():
        yield "gpu", f"none: {_why_no_gpu()}"
        return
    for index in range(torch.cuda.device_count()):
        outcome = _try_kernel(torch.device("cuda", index))
        yield f"gpu {index}", f"{torch.cuda.get_device_name(index)}, CUDA {torch.version.cuda}: {outcome}"


def _summary(value: Any) -> str:
    if isinstance(value, SymbolTable):
        return f"{len(value):,} symbols"
    if not isinstance(value, (Tensor, RaggedTensor)):
        return reprlib.repr(value)
    values = value.detach() if isinstance(value, Tensor) else value.values.detach()
    parts = [str(values.dtype).removeprefix("torch.")]
    if isinstance(value, RaggedTensor):
        parts.append(f"ragged with {values.numel():,} values")
    if values.numel() and values.is_floating_point():
        parts.append(f"from {values.min():g} to {values.max():g}")
    elif values.numel() and values.dtype in (torch.int32, torch.int64):
        parts.append(f"from {values.min()} to {values.max()}")
    return ", ".join(parts)


def _facts(graph: Fsa) -> Iterator[Fact]:
    kind = "transducer" if "aux_labels" in graph._tensor_attr else "acceptor"
    yield "kind", f"batch of {len(graph):,} {kind}s" if graph._structure.batched else kind
    yield "states", f"{graph._structure.num_states:,}"
    yield "arcs", f"{graph.num_arcs:,}"
    yield "epsilon arcs", f"{int((graph.labels == 0).sum()):,}"
    yield "final arcs", f"{int((graph.labels == -1).sum()):,}"
    yield "properties", graph.properties_str.strip('"').replace("|", ", ")
    for name, value in [("labels", graph.labels), *graph.named_tensor_attr(), *graph.named_non_tensor_attr()]:
        yield name, _summary(value)


def run(args: argparse.Namespace) -> None:
    warmed = [_warm()] if args.warm else []
    facts = [*(_installation() if args.graph is None else _facts(read_graph(args.graph, args))), *warmed]
    width = max(len(name) for name, _ in facts)
    for name, value in facts:
        print(f"{name:<{width}}  {value}")
