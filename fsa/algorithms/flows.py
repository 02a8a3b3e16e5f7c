"""The gradient of states' scores, in a form that autograd can differentiate any number of times.

Each arc makes up a *share* of the score of one of its ends, its *owner*, from that of the other, its *neighbour*.
A gradient flows the other way, in those shares. That is a linear system, and so is its own gradient.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ragged.indexes import gather

# From [arc] shares and [state] values: each value plus, through each arc, its share of the result at the other end.
# With `pulls`, owners take from neighbours, and otherwise neighbours from owners.
Solver = Callable[[Tensor, Tensor, bool], Tensor]


class _Flow(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, shares: Tensor, values: Tensor, ends: tuple[Tensor, Tensor], solve: Solver, pulls: bool
    ) -> Tensor:
        ctx.plan, result = (ends, solve, not pulls), solve(shares, values, pulls)
        ctx.save_for_backward(shares, result)
        return result

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (shares, result), ((owners, neighbours), _, pulls) = ctx.saved_tensors, ctx.plan
        back = _Flow.apply(shares, grad, *ctx.plan)
        pushed, pulled = (result, back) if pulls else (back, result)
        return gather(pushed, owners) * gather(pulled, neighbours), back, None, None, None


def log_shares(scores: Tensor, state_scores: Tensor, owners: Tensor, neighbours: Tensor) -> Tensor:
    """[arc] its share in the log semiring."""
    whole, rest = gather(state_scores, owners), gather(state_scores, neighbours)
    return (rest + scores - whole).masked_fill((whole == -math.inf) | (rest == -math.inf), -math.inf).exp()


def arc_gradient(shares: Tensor, grad: Tensor, owners: Tensor, neighbours: Tensor, solve: Solver) -> Tensor:
    """[arc] the gradient of the arcs' scores, from `grad`, that of the states'."""
    return shares * gather(_Flow.apply(shares, grad, (owners, neighbours), solve, False), owners)
