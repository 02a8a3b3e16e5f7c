"""`attend` as one operator for `torch.compile`, since its groups differ from batch to batch.

An operator can keep no graph for its backward pass, so that pass runs the forward one again, with the same seed.
"""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from ragged.nn.attend import Operands, Options, attend
from ragged.operators import is_traced


@contextlib.contextmanager
def _repeatable(seed: Tensor | None, device: torch.device) -> Iterator[None]:
    is_cuda = device.type == "cuda"
    with (
        torch.random.fork_rng([device] if is_cuda else [], seed is not None),
        torch.autocast(device.type, enabled=False),
    ):
        if seed is not None:
            (torch.cuda.default_generators[device.index] if is_cuda else torch.default_generator).manual_seed(int(seed))
        yield


def _attend(
    given: Sequence[Tensor], fields: str, splits: Sequence[Tensor], seed: Tensor | None, *numbers: Any
) -> Tensor:
    with _repeatable(seed, given[0].device):
        return attend(Operands(**dict(zip(fields.split(), given))), Options(splits[0], splits[1], splits[2:], *numbers))


@torch.library.custom_op("ragged::attention", mutates_args=())
def _forward(
    given: list[Tensor],
    fields: str,
    splits: list[Tensor],
    seed: Tensor | None,
    dropout: float,
    is_causal: bool,
    scale: float | None,
) -> Tensor:
    return _attend(given, fields, splits, seed, dropout, is_causal, scale).contiguous()


@torch.library.custom_op("ragged::attention_backward", mutates_args=())
def _backward(
    grad: Tensor,
    wanted: list[int],
    given: list[Tensor],
    fields: str,
    splits: list[Tensor],
    seed: Tensor | None,
    dropout: float,
    is_causal: bool,
    scale: float | None,
) -> list[Tensor]:
    keys = torch._C.DispatchKey  # The dispatcher has switched autograd off for the body of an operator.
    with contextlib.ExitStack() as stack, torch.enable_grad():
        for key in (keys.AutogradFunctionality, keys.ADInplaceOrView):
            stack.enter_context(torch._C._SetExcludeDispatchKeyGuard(key, False))
        leaves = [each.detach().requires_grad_(i in wanted) for i, each in enumerate(given)]
        output = _attend(leaves, fields, splits, seed, dropout, is_causal, scale)
        grads = torch.autograd.grad(output, [leaves[i] for i in wanted], grad, materialize_grads=True)
    return [each.clone(memory_format=torch.contiguous_format) for each in grads]


_forward.register_fake(lambda given, *_: given[0].new_empty(*given[0].shape[:2], given[2].shape[2]))
_backward.register_fake(lambda _, wanted, given, *__: [given[i].new_empty(given[i].shape) for i in wanted])


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    given, ctx.fields, splits, seed, *ctx.numbers = inputs
    ctx.count = len(given)
    ctx.save_for_backward(*given, *splits, seed)


def _gradients(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
    *saved, seed = ctx.saved_tensors
    given, splits = saved[: ctx.count], saved[ctx.count :]
    wanted = [i for i, is_needed in enumerate(ctx.needs_input_grad[0]) if is_needed]
    grads = dict(zip(wanted, _backward(grad, wanted, given, ctx.fields, splits, seed, *ctx.numbers)))
    return [grads.get(i) for i in range(ctx.count)], None, [None] * len(splits), None, None, None, None


_forward.register_autograd(_gradients, setup_context=_save)


def attend_anywhere(operands: Operands, options: Options) -> Tensor:
    """`attend`, through the operator if a compiler is tracing."""
    if not is_traced():
        return attend(operands, options)
    given = {name: each for name, each in zip(Operands._fields, operands) if each is not None}
    splits = [options.query_splits, options.key_splits, *options.bias_splits]
    seed = torch.randint(2**62, (), device="cpu") if options.dropout else None
    return _forward([*given.values()], " ".join(given), splits, seed, options.dropout, options.is_causal, options.scale)
