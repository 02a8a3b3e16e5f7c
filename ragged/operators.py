"""Makes a function that launches kernels known to `torch.compile`, `torch.export` and `torch.func`.

A tracer sees it as the operator `torch.ops.ragged.<name>`, and `torch.func` as an `autograd.Function`. Any other call
goes straight to the function, which costs several times less.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch
from torch import Tensor
from torch._C import _are_functorch_transforms_active as is_in_torch_func
from torch._C import _functorch, _get_dispatch_mode, _TorchDispatchModeKey
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling

F = TypeVar("F", bound=Callable[..., Any])
Save = Callable[[Any, tuple[Any, ...], Any], None]  # (context, inputs, output), as `setup_context` takes them

_LIBRARY = torch.library.Library("ragged", "DEF")
_FAKE = _TorchDispatchModeKey.FAKE


def is_traced() -> bool:
    """Whether tensors have no data, and their sizes may be symbols. To branch on a size is then to recompile."""
    return is_dynamo_compiling() or _get_dispatch_mode(_FAKE) is not None


def is_transformed() -> bool:
    """Whether kernels can be reached only through operators."""
    return is_dynamo_compiling() or _get_dispatch_mode(_FAKE) is not None or is_in_torch_func()


def needs_grad(tensor: Tensor) -> bool:
    """Whether to go through autograd. In forward mode it then raises, where a bare kernel would drop the tangent."""
    return (tensor.requires_grad and torch.is_grad_enabled()) or forward_ad._current_level >= 0


def may_need_grad(tensor: Tensor) -> bool:
    """An exported program may be differentiated later, whatever its example needed."""
    return needs_grad(tensor) or (is_traced() and tensor.is_floating_point())


def unknown_size() -> int:
    """For the `fake` of an operator: a size that depends on data."""
    return cast(int, torch.library.get_ctx().new_dynamic_size())


def operator(
    schema: str, fake: Callable[..., Any], save: Save | None = None, backward: Callable[..., Any] | None = None
) -> Callable[[F], F]:
    """Decorates a function of positional arguments, the first a tensor, whose results are new and contiguous.

    `fake` gives empty results of the right sizes. `backward` gives the gradient of the first argument, from what `save`
    kept; such a function must treat each column of that argument alone. One with no result is a check, which raises.
    """

    def decorate(function: F) -> F:
        name = schema.partition("(")[0]
        _LIBRARY.define(schema)
        _LIBRARY.impl(name, function, "CompositeExplicitAutograd")
        traced = getattr(torch.ops.ragged, name).default
        torch.library.register_fake(traced, fake, lib=_LIBRARY)
        if schema.endswith("-> ()"):
            torch.fx.node.has_side_effect(traced)
        direct, transformed = _autograd_functions(name, function, len(traced._schema.arguments), save, backward)
        if backward is not None:
            torch.library.register_autograd(traced, direct.backward, setup_context=save, lib=_LIBRARY)

        @functools.wraps(function)
        def call(*args: Any) -> Any:
            if is_dynamo_compiling() or _get_dispatch_mode(_FAKE) is not None:
                return traced(*args)
            if is_in_torch_func():
                return transformed.apply(*args)
            return direct.apply(*args) if backward is not None and needs_grad(args[0]) else function(*args)

        return cast(F, call)

    return decorate


def _autograd_functions(name: str, function: Any, count: int, save: Any, gradient: Any) -> tuple[Any, Any]:
    """One for plain autograd, and one in the slower form that `torch.func` needs."""
    others = (None,) * (count - 1)

    class Direct(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, *args: Any) -> Any:
            output = function(*args)
            save(ctx, args, output)
            return output

        @staticmethod
        def backward(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
            return gradient(ctx, grad), *others

    class Transformed(torch.autograd.Function):
        @staticmethod
        def forward(*args: Any) -> Any:
            return function(*args)

        @staticmethod
        def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
            if save is not None:
                save(ctx, (inputs[0], *map(_unwrapped, inputs[1:])), output)
            else:
                results = output if isinstance(output, tuple) else [output]
                ctx.mark_non_differentiable(*[each for each in results if each is not None])

        @staticmethod
        def vmap(info: Any, dims: tuple[Any, ...], first: Tensor, *rest: Any) -> tuple[Tensor, int]:
            if gradient is None or any(dim is not None for dim in dims[1:]):
                raise RuntimeError(f"vmap cannot batch {name} within ragged rows; use a dense dimension instead")
            output = Transformed.apply(first.movedim(dims[0], -1), *rest)
            return output, output.ndim - 1

        backward = Direct.backward

    for each in (Direct, Transformed):
        each._backward_cls.__name__ = f"{name.title().replace('_', '')}Backward"  # As `grad_fn` shows it.
    return Direct, Transformed


def _unwrapped(indexes: Any) -> Any:
    """The backward pass of `vjp` runs after the transform has ended, when a kernel cannot read its wrappers."""
    while isinstance(indexes, Tensor) and _functorch.is_gradtrackingtensor(indexes):
        indexes = _functorch.get_unwrapped(indexes)
    return indexes
