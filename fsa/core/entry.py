"""What every public algorithm does first."""

import functools
import inspect
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from fsa.core.dense import DenseFsaVec
from fsa.core.fsa import Fsa
from ragged.launch import eager

P = ParamSpec("P")
R = TypeVar("R")


def algorithm(function: Callable[P, R]) -> Callable[P, R]:
    """`eager`, with a TypeError for a wrong argument where an Fsa or a DenseFsaVec is annotated."""
    parameters = enumerate(inspect.signature(function).parameters.values())
    expected = [(i, each.name, each.annotation) for i, each in parameters if each.annotation in (Fsa, DenseFsaVec)]

    @functools.wraps(function)
    def checked(*args: P.args, **kwargs: P.kwargs) -> R:
        for i, name, kind in expected:
            if (i < len(args) or name in kwargs) and not isinstance(
                given := args[i] if i < len(args) else kwargs[name], kind
            ):
                raise TypeError(
                    f"{function.__name__}: {name} must be of type {kind.__name__}, not {type(given).__name__}"
                )
        return function(*args, **kwargs)

    return eager(checked)
