"""Keeps `torch.compile` from tracing into entry points, which pass raw pointers to kernels."""

import functools
import sys
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import torch
from torch.compiler import is_dynamo_compiling

from ragged.arguments import checked

P = ParamSpec("P")
R = TypeVar("R")


def eager(function: Callable[P, R]) -> Callable[P, R]:
    """`checked`, and `torch.compiler.disable` once the compiler is loaded: applying it takes a second to load it."""
    function = checked(function)
    disabled: list[Callable[P, R]] = []

    @functools.wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> R:
        # The compiler must not trace `sys.modules`, which may change as it reads.
        if not disabled and (is_dynamo_compiling() or "torch._dynamo" in sys.modules):
            disabled.append(torch.compiler.disable(function))
        try:
            return (disabled[0] if disabled else function)(*args, **kwargs)
        except MemoryError as error:  # From NumPy or Python. Recipes catch RuntimeError, and try a smaller problem.
            raise RuntimeError(f"out of memory in {function.__name__}; try a smaller input") from error

    return wrapper
