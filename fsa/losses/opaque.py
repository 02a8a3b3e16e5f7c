"""Shows `torch.compile` a whole loss as one operator, since it cannot trace the planning and launching within."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._C import DispatchKey
from torch.compiler import is_dynamo_compiling

from ragged.autograd import first_order_only
from ragged.launch import eager

Results = Callable[..., Sequence[Tensor]]


class _Loss(NamedTuple):
    function: Results
    fake: Results


_LOSSES: dict[str, _Loss] = {}
_NUMBERS: dict[str, Callable[[float], Any]] = {"bool": bool, "int": int, "float": float}
_ARGUMENTS = "str kinds, Tensor[] tensors, float[] numbers, bool[] wanted"
_LIBRARY = torch.library.Library("fsa", "DEF")
_LIBRARY.define(f"loss({_ARGUMENTS}, bool by_rows) -> Tensor[]")
_LIBRARY.define(f"loss_gradients({_ARGUMENTS}, Tensor grad) -> Tensor[]")


def opaque(fake: Results, by_rows: Callable[..., bool]) -> Callable[[Results], Results]:
    """Decorates a function of tensors, numbers, strings and None. Of its results only the first has a gradient.

    `fake` gives empty results of the right sizes. `by_rows` says whether entry i of the first depends only on row i of
    whatever needs a gradient. Then the forward pass finds the gradients; otherwise the backward pass runs it again.
    """

    def decorate(function: Results) -> Results:
        name, direct = function.__name__, eager(function)
        _LOSSES[name] = _Loss(function, fake)

        @functools.wraps(function)
        def call(*args: Any) -> Sequence[Tensor]:
            if not is_dynamo_compiling():
                return direct(*args)
            tensors = [each for each in args if isinstance(each, Tensor)]
            numbers = [float(each) for each in args if isinstance(each, (int, float))]
            wanted = [each.requires_grad and torch.is_grad_enabled() for each in tensors]
            kinds, in_forward = ",".join([name, *[_kind(each) for each in args]]), by_rows(*args)
            results = torch.ops.fsa.loss(kinds, tensors, numbers, wanted, in_forward)
            return results[: len(results) - in_forward * sum(wanted)]

        return call

    return decorate


def _kind(value: Any) -> str:
    if isinstance(value, (Tensor, str)) or value is None:
        return "tensor" if isinstance(value, Tensor) else "none" if value is None else "=" + value
    return "bool" if isinstance(value, bool) else "int" if isinstance(value, int) else "float"


def _unpacked(kinds: str, tensors: list[Tensor], numbers: list[float]) -> tuple[_Loss, list[Any]]:
    name, *listed = kinds.split(",")
    next_tensor, next_number = iter(tensors).__next__, iter(numbers).__next__

    def value(kind: str) -> Any:
        if kind in _NUMBERS:
            return _NUMBERS[kind](next_number())
        return next_tensor() if kind == "tensor" else None if kind == "none" else kind[1:]

    return _LOSSES[name], [value(kind) for kind in listed]


def _with_gradients(
    kinds: str, tensors: list[Tensor], numbers: list[float], wanted: list[bool], grad: Tensor | None
) -> list[Tensor]:
    """The results, and then the gradients of those `wanted`. An operator runs with autograd switched off."""
    excluded = torch._C._dispatch_tls_local_exclude_set()
    for key in (DispatchKey.AutogradFunctionality, DispatchKey.AutogradOther, DispatchKey.ADInplaceOrView):
        excluded = excluded.remove(key)
    with torch._C._ForceDispatchKeyGuard(torch._C._dispatch_tls_local_include_set(), excluded), torch.enable_grad():
        inputs = [
            each.detach().requires_grad_(needs) if each.is_floating_point() else each
            for each, needs in zip(tensors, wanted)
        ]
        loss, args = _unpacked(kinds, inputs, numbers)
        first, *others = loss.function(*args)
        leaves = [each for each in inputs if each.requires_grad]
        grads = torch.autograd.grad(first, leaves, torch.ones_like(first) if grad is None else grad) if leaves else ()
    return [each.detach().contiguous() for each in (first, *others, *grads)]


def _empty_gradients(tensors: list[Tensor], wanted: list[bool]) -> list[Tensor]:
    return [each.new_empty(each.shape) for each, needs in zip(tensors, wanted) if needs]


@torch.library.impl(_LIBRARY, "loss", "CompositeExplicitAutograd")
def _loss(kinds: str, tensors: list[Tensor], numbers: list[float], wanted: list[bool], by_rows: bool) -> list[Tensor]:
    return _with_gradients(kinds, tensors, numbers, [needs and by_rows for needs in wanted], None)


@torch.library.impl(_LIBRARY, "loss_gradients", "CompositeExplicitAutograd")
def _gradients(
    kinds: str, tensors: list[Tensor], numbers: list[float], wanted: list[bool], grad: Tensor
) -> list[Tensor]:
    return _with_gradients(kinds, tensors, numbers, wanted, grad)[-sum(wanted) :]


def _fake_loss(
    kinds: str, tensors: list[Tensor], numbers: list[float], wanted: list[bool], by_rows: bool
) -> list[Tensor]:
    loss, args = _unpacked(kinds, tensors, numbers)
    return [*loss.fake(*args), *(_empty_gradients(tensors, wanted) if by_rows else [])]


def _save(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
    ctx.kinds, tensors, ctx.numbers, ctx.wanted, ctx.by_rows = inputs
    ctx.save_for_backward(*(output[len(output) - sum(ctx.wanted) :] if ctx.by_rows else tensors))


@first_order_only("a compiled loss")
def _input_gradients(ctx: Any, grad: Tensor) -> tuple[Tensor, ...]:
    if not ctx.by_rows:
        return tuple(torch.ops.fsa.loss_gradients(ctx.kinds, list(ctx.saved_tensors), ctx.numbers, ctx.wanted, grad))
    factors = [grad.view(-1, *[1] * (each.ndim - 1)) for each in ctx.saved_tensors]
    pairs = zip(ctx.saved_tensors, factors)  # A row that nothing depends on gets 0, even where it was NaN.
    return tuple((each * factor.to(each.dtype)).masked_fill(factor == 0, 0) for each, factor in pairs)


def _backward(ctx: Any, grads: list[Tensor]) -> tuple[Any, ...]:
    found = iter(_input_gradients(ctx, grads[0]))
    return None, [next(found) if needs else None for needs in ctx.wanted], None, None, None


torch.library.register_fake("fsa::loss", _fake_loss, lib=_LIBRARY)
torch.library.register_fake(
    "fsa::loss_gradients", lambda _, tensors, __, wanted, grad: _empty_gradients(tensors, wanted), lib=_LIBRARY
)
torch.library.register_autograd("fsa::loss", _backward, setup_context=_save, lib=_LIBRARY)
