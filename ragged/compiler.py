"""What `torch.compile` must be told about ragged tensors, once it is loaded: to load it here would take a second.

Its tracer follows `__torch_function__` on an object that is not a tensor, but with the gaps that are filled here.
"""

import operator
import sys
from collections.abc import Callable, Iterable
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any

import torch

from ragged.tensor import RaggedTensor

_TRACER = "torch._dynamo"
# As the tracer names them: the number of elements, and every size in the shape.
_VARYING = r".*\._values$:0,.*\._shape\._splits\[\d+\]$:0,.*\._shape\._sizes\[-?\d+\]$,.*\._shape\._boxes$:0"


def _is_ragged(variable: Any) -> bool:
    if not variable.is_realized():
        return variable.peek_type() is RaggedTensor
    return type(getattr(variable, "value", None)) is RaggedTensor


def _by_method(name: str) -> Callable[..., Any]:
    def handler(self: Any, tracer: Any, first: Any, *others: Any) -> Any:
        return first.call_method(tracer, name, list(others), {}) if _is_ragged(first) else None

    return handler


def _prepare() -> None:
    from torch._dynamo.variables import TupleVariable, builtin, torch_function

    # Otherwise it swaps the operands of `x @ tensor`, and calls `matmul` all the same.
    for module in (builtin, torch_function):
        for each in (operator.matmul, operator.imatmul):
            getattr(module, "BUILTIN_TO_TENSOR_RFN_MAP", {}).setdefault(each, torch.Tensor.__rmatmul__)

    for name in ("invert", "matmul"):  # `~x` and `x @ y`
        if not hasattr(builtin.BuiltinVariable, f"call_{name}"):
            setattr(builtin.BuiltinVariable, f"call_{name}", _by_method(f"__{name}__"))

    if flatten := getattr(torch_function, "_flatten_vts", None):  # It looks into the list of `cat`, but not a tuple.

        def with_tuples(variables: Iterable[Any]) -> list[Any]:
            found = flatten(variables)
            tuples = [each for each in found if each.is_realized() and isinstance(each, TupleVariable)]
            return found + [item for each in tuples for item in each.items if _is_ragged(item)]

        torch_function._flatten_vts = with_tuples  # type: ignore[assignment]

    # The first graph is then for all lengths, where otherwise only the second would be.
    config: Any = getattr(torch.compiler, "config", None)
    if hasattr(config, "dynamic_sources"):
        config.dynamic_sources = ",".join(filter(None, [config.dynamic_sources, _VARYING]))


class _AfterLoading:
    """An entry of `sys.meta_path` that prepares the tracer when it has been imported."""

    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec: Any = PathFinder.find_spec(name, path) if name == _TRACER else None
        if spec is not None:
            load = spec.loader.exec_module

            def load_and_prepare(module: Any) -> None:
                load(module)
                _prepare()

            spec.loader.exec_module = load_and_prepare
        return spec


if _TRACER in sys.modules:
    _prepare()
else:
    sys.meta_path.insert(0, _AfterLoading)
