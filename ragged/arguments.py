"""Holds the arguments of public functions to their annotations."""

import enum
import functools
import inspect
import math
import numbers
import operator
import sys
import types
import typing
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, ParamSpec, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

P = ParamSpec("P")
R = TypeVar("R")

_REFUSED = object()
_NOUNS = {
    int: "an integer",
    float: "a number",
    bool: "True or False",
    str: "a string",
    type(None): "None",
    Tensor: "a tensor",
    Sequence: "a list",
    Iterable: "a list",
    Callable: "a function",
}


def as_int(value: Any, name: str) -> int:
    """Any kind of integer as an int."""
    if (whole := _whole(value)) is _REFUSED:
        raise TypeError(f"{name} must be an integer, not {_described(value)}")
    return whole


def checked_count(value: Any, name: str, lowest: int = 1) -> int:
    if (count := as_int(value, name)) < lowest:
        raise ValueError(f"{name} must be {lowest} or more, not {count}")
    return count


def _described(value: Any) -> str:
    return repr(value) if value is None or isinstance(value, float) else type(value).__name__


def _is_number(value: Any) -> bool:
    return isinstance(value, (numbers.Number, np.bool_)) or (
        isinstance(value, (Tensor, np.ndarray)) and math.prod(value.shape) == 1
    )


def _whole(value: Any) -> Any:
    if isinstance(value, torch.SymInt):  # A size that is being exported, which must not be fixed at its example.
        return value
    try:
        return operator.index(value)
    except TypeError:
        return _REFUSED


def _converted(value: Any, kind: Any, name: str) -> Any:
    """The value as one member of an annotation's union would have it, or _REFUSED."""
    origin = typing.get_origin(kind) or kind
    if origin is int and isinstance(value, (float, np.floating)):
        if value == math.inf and name.startswith(("max_", "min_")):
            return sys.maxsize
        return int(value) if math.isfinite(value) and value % 1 == 0 else _REFUSED  # Such as 1e4.
    if origin is int:
        return _whole(value)
    if origin is bool:
        return bool(value) if value is None or _is_number(value) else _REFUSED
    if origin is float:
        return (value.item() if isinstance(value, np.generic) else value) if _is_number(value) else _REFUSED
    if origin in (Sequence, Iterable, tuple, list):
        is_text = isinstance(value, (str, bytes)) and typing.get_args(kind)[:1] != (str,)
        fits = (hasattr(value, "__iter__") or hasattr(value, "__getitem__")) and getattr(value, "ndim", 1) > 0
        return value if fits and not is_text else _REFUSED
    if origin is torch.device:
        return value if value is None or isinstance(value, (torch.device, int)) else _REFUSED
    if issubclass(origin, enum.IntEnum):
        return origin(value) if _whole(value) in list(origin) else _REFUSED
    return value if isinstance(value, origin) else _REFUSED


class _Parameter(NamedTuple):
    name: str
    kinds: tuple[Any, ...]
    exact: frozenset[type]  # The types that need no closer look.

    def fitted(self, value: Any, function: str) -> Any:
        for kind in self.kinds:
            if (converted := _converted(value, kind, self.name)) is not _REFUSED:
                return converted
        origins = [typing.get_origin(kind) or kind for kind in self.kinds]
        wanted = " or ".join(dict.fromkeys(_NOUNS.get(each) or f"of type {each.__name__}" for each in origins))
        raise TypeError(f"{function}: {self.name} must be {wanted}, not {_described(value)}")


def _parameter(name: str, annotation: Any, scope: dict[str, Any]) -> _Parameter | None:
    """None where anything goes."""
    try:
        hint = eval(annotation, scope) if isinstance(annotation, str) else annotation
    except NameError:  # Imported only for the type checker.
        return None
    kinds = typing.get_args(hint) if typing.get_origin(hint) in (typing.Union, types.UnionType) else (hint,)
    origins = {typing.get_origin(kind) or kind for kind in kinds}
    if origins & {Any, inspect.Parameter.empty} or not all(isinstance(origin, type) for origin in origins):
        return None
    also: dict[Any, list[type]] = {float: [int], int: [bool], Sequence: [list, tuple], Iterable: [list, tuple]}
    return _Parameter(name, kinds, frozenset(origins.union(*(also.get(origin, []) for origin in origins))))


def checked(function: Callable[P, R]) -> Callable[P, R]:
    """With a TypeError that names any argument of another type than is annotated, and plain ints and bools.

    Only the outside of an argument is looked at, and one of exactly its annotated type costs a look-up.
    """
    code = inspect.unwrap(function).__code__  # A whole signature would slow down importing.
    if {*code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]} <= {"self"}:
        return function
    title = function.__qualname__.removesuffix(".__init__").rpartition(".")[2]
    positional: list[tuple[int, frozenset[type], _Parameter]] = []
    named: dict[str, _Parameter] = {}
    is_ready, is_method = False, int(code.co_varnames[:1] == ("self",))

    def read_annotations() -> None:
        """At the first call, since they may name what is defined later. Threads that race write the same."""
        nonlocal is_ready
        scope, found = inspect.unwrap(function).__globals__, []
        for i, (name, each) in enumerate(inspect.signature(function).parameters.items()):
            is_single = each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
            if is_single and (parameter := _parameter(name, each.annotation, scope)):
                named[name] = parameter
                found += [] if each.kind is each.KEYWORD_ONLY else [(i, parameter.exact, parameter)]
        positional[:], is_ready = found, True

    def fitted(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        """Apart from `wrapper`, because the compiler must be able to read every variable that that one closes over."""
        if not is_ready:
            read_annotations()
        for i, exact, parameter in positional:
            if i >= len(args):
                break
            if type(args[i]) not in exact:
                args = (*args[:i], parameter.fitted(args[i], title), *args[i + 1 :])
        if kwargs:
            for name, value in kwargs.items():
                if name in named and type(value) not in named[name].exact:
                    kwargs[name] = named[name].fitted(value, title)
        return args

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> R:
        if (kwargs or len(args) > is_method) and not is_dynamo_compiling():  # The checks would break its graph.
            args = fitted(args, kwargs)
        return function(*args, **kwargs)

    return wrapper
