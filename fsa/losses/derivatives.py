"""Totals in the log semiring, and their first and second derivatives.

The gradient of a total is the posteriors. Its derivative in some direction is their covariance with a cost, which is
that direction, and one more forward-backward finds it in the expectation semiring.
"""

from typing import Any

import torch
from torch import Tensor

from fsa.losses.formats import HAS_FUSED_PRODUCTS, result_dtype
from fsa.losses.forward_backward import Counts, average_costs, sum_paths
from fsa.losses.full_graphs import full_arc_gradient, sum_full_paths
from fsa.losses.problem import Problem, factors_of, step_values
from fsa.search.utterances import Utterances
from ragged.autograd import first_order_only, refusal, savable
from ragged.indexes import needs_grad

Gradients = tuple[Tensor | None, ...]


def _problem(utterances: Utterances, delayed: Tensor | None = None, delay_penalty: float = 0.0) -> Problem:
    return Problem(utterances, delayed, delay_penalty, HAS_FUSED_PRODUCTS or utterances.device.type != "cpu")


def log_totals(
    utterances: Utterances,
    delayed: Tensor | None = None,
    delay_penalty: float = 0.0,
    *,
    precise: bool = False,
    loss_dtype: torch.dtype | None = None,
) -> Tensor:
    """[utterance] float64; and computed in it, if `precise`. The delay is as for a `Problem`.

    With a `loss_dtype`, the result is minus their sum. That spares a tiny batch three of autograd's steps.
    """
    output, scores = utterances.dense._output, utterances.graphs._tensor_attr["scores"]
    problem, wanted = _problem(utterances, delayed, delay_penalty), (needs_grad(output), needs_grad(scores))
    dtype = torch.float64 if precise else result_dtype(output, scores)
    if not any(wanted):
        return _shown(_sums(problem, output, scores, dtype, *wanted)[0], loss_dtype)
    return _LogTotals.apply(savable(output), savable(scores), (problem, dtype, wanted, loss_dtype))[0]


def _shown(totals: Tensor, loss_dtype: torch.dtype | None) -> Tensor:
    return totals.clone() if loss_dtype is None else totals.neg().sum(dtype=loss_dtype)


def marginals(utterances: Utterances) -> Tensor:
    """The gradient of the sum of the totals with respect to the output, which is itself differentiable."""
    problem, output, scores = _problem(utterances), utterances.dense._output, utterances.graphs.scores
    kept = _sums(problem, output, scores, result_dtype(output, scores), True, False)
    if needs_grad(output) or needs_grad(scores):
        output, scores = savable(output), savable(scores)
    return _Posteriors.apply(output, scores, torch.ones_like(kept[0]), problem, kept, False)[0]


def _sums(
    problem: Problem, output: Tensor, scores: Tensor, dtype: torch.dtype, for_frames: bool, for_arcs: bool
) -> list[Any]:
    """The totals; the cells, or None; and any tensors from which to find the gradient of the arcs."""
    counts = Counts.empty(problem, output if for_frames else None, scores if for_arcs and not problem.is_full else None)
    if problem.is_full:
        totals, for_later = sum_full_paths(problem, output, scores, dtype, counts.cells, for_arcs)
        return [totals, counts.cells, *for_later]
    return [sum_paths(problem, output, scores, dtype, counts), counts.cells, *([counts.arcs] if for_arcs else [])]


def _gradients(problem: Problem, kept: list[Any], grad: Tensor, dtype: torch.dtype) -> Gradients:
    totals, cells, *for_arcs = kept
    factors, of_arcs = factors_of(grad, totals), None
    if for_arcs:
        of_arcs = (
            full_arc_gradient(problem, for_arcs, factors)
            if problem.is_full
            else problem.arc_gradient(for_arcs[0], factors)
        )
    return None if cells is None else problem.frame_gradient(cells, factors, dtype), of_arcs


def _spread(problem: Problem, counts: Counts, grad: Tensor, totals: Tensor, dtype: torch.dtype) -> Gradients:
    """The gradients from `counts`, with that of the frames as `dtype`."""
    kept = [totals, counts.cells, *([] if counts.arcs is None else [counts.arcs])]
    return _gradients(problem, kept, grad, dtype)


def _added(first: Gradients, second: Gradients) -> Gradients:
    return tuple(a if b is None else b if a is None else a + b for a, b in zip(first, second))


class _LogTotals(torch.autograd.Function):
    """Both passes run in `forward`, so that only posteriors outlive it, and a thread reuses its memory.

    Only a second derivative reads the inputs again, so they may be edited before `backward`. What is saved for it is
    an alias of each that counts no edits. Those that need a gradient are results too, and pass theirs straight on.
    """

    @staticmethod
    def forward(ctx: Any, output: Tensor, scores: Tensor, plan: tuple[Any, ...]) -> tuple[Tensor | None, ...]:
        problem, dtype, (for_frames, for_arcs), loss_dtype = ctx.plan = plan
        kept, aliases = _sums(problem, output, scores, dtype, for_frames, for_arcs), (output.data, scores.data)
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*aliases, *kept)
        return _shown(kept[0], loss_dtype), aliases[0] if for_frames else None, aliases[1] if for_arcs else None

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None, *passed_on: Tensor | None) -> Gradients:
        if grad is None:
            return *passed_on, None
        (problem, _, _, loss_dtype), (output, scores, *kept) = ctx.plan, ctx.saved_tensors
        if loss_dtype is not None:
            grad = torch.full_like(kept[0], -1).mul_(grad)
        if torch.is_grad_enabled():
            found = _Posteriors.apply(output, scores, grad, problem, kept, True)
        else:
            found = _gradients(problem, kept, grad, output.dtype)
        return *_added(found, passed_on), None


class _Posteriors(torch.autograd.Function):
    """The gradients of the output and the scores, from `grad`, that of the totals.

    If the first two are the aliases of `_LogTotals`, an edit shows only in that the totals come out otherwise.
    """

    @staticmethod
    def forward(
        ctx: Any, output: Tensor, scores: Tensor, grad: Tensor, problem: Problem, kept: list[Any], has_aliases: bool
    ) -> Gradients:
        ctx.problem, ctx.has_aliases = problem, has_aliases
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(output, scores, grad, kept[0])
        return _gradients(problem, kept, grad, output.dtype)

    @staticmethod
    def backward(ctx: Any, along_frames: Tensor | None, along_arcs: Tensor | None) -> Gradients:
        *point, totals = ctx.saved_tensors
        fixed = [each.detach() for each in point]
        plan = ctx.problem.sparse(), *fixed, totals if ctx.has_aliases else None, ctx.needs_input_grad[:2]
        of_frames, of_arcs, means = _Curvature.apply(
            along_frames, along_arcs, refusal("a marginal over frames", *point), plan
        )
        return of_frames, of_arcs, means if ctx.needs_input_grad[2] else None, None, None, None


class _Curvature(torch.autograd.Function):
    """The derivatives, in a direction, of `_Posteriors` and of the totals. They are linear in that direction, and
    `torch.autograd.functional.hvp` asks for that derivative. Any other would be a third one, and reaches `refused`.
    """

    @staticmethod
    def forward(
        ctx: Any, along_frames: Tensor | None, along_arcs: Tensor | None, refused: Tensor, plan: Any
    ) -> Gradients:
        ctx.plan = problem, output, scores, grad, earlier, wanted = plan
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(refused)
        covariances = Counts.empty(problem, output if wanted[0] else None, scores if wanted[1] else None)
        totals, means = average_costs(problem, output, scores, _costs(along_frames, along_arcs), Counts(), covariances)
        if earlier is not None and ((totals - earlier).abs() > 1e-2 + 1e-4 * earlier.abs()).any():
            raise RuntimeError("the output or the scores were edited in place, and a second derivative needs them")
        return *_spread(problem, covariances, grad, totals, output.dtype), means

    @staticmethod
    @first_order_only("a Hessian-vector product of a total")
    def backward(
        ctx: Any, along_frames: Tensor | None, along_arcs: Tensor | None, of_means: Tensor | None
    ) -> Gradients:
        problem, output, scores, grad, _, _ = ctx.plan
        wanted = [each if needs else None for each, needs in zip((output, scores), ctx.needs_input_grad)]
        posteriors, covariances = Counts.empty(problem, *wanted), Counts.empty(problem, *wanted)
        totals, _ = average_costs(problem, output, scores, _costs(along_frames, along_arcs), posteriors, covariances)
        found = _spread(problem, covariances, grad, totals, output.dtype)
        if of_means is not None:
            found = _added(found, _spread(problem, posteriors, of_means, totals, output.dtype))
        return *found, torch.zeros_like(ctx.saved_tensors[0]), None


def _costs(
    frames: Tensor | None, arcs: Tensor | None, given_scale: float = 1.0, own_scale: float = 0.0
) -> dict[str, Any]:
    return {"given": step_values(frames, arcs), "given_scale": given_scale, "own_scale": own_scale}


def mean_costs(
    utterances: Utterances, frames: Tensor | None, arcs: Tensor | None, sign: float, with_log_probs: bool
) -> tuple[Tensor, Tensor]:
    """[utterance] the float64 mean cost of a path, or 0 with none; and the total, which has no gradient.

    A path costs `sign` times its `frames` and `arcs`, and `with_log_probs` also the log of its own probability.
    """
    inputs = utterances.dense._output, utterances.graphs.scores, frames, arcs
    wanted = [each is not None and needs_grad(each) for each in inputs]
    return _MeanCosts.apply(*inputs, (Problem(utterances), wanted, sign, float(with_log_probs)))[:2]


class _MeanCosts(torch.autograd.Function):
    """The gradient is the posteriors for the costs, and their covariances with a path's cost for the scores."""

    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> tuple[Tensor, ...]:
        *tensors, (problem, wanted, sign, own_scale) = inputs
        output, scores, frames, arcs = tensors
        likes = [each if needs else None for each, needs in zip(tensors, wanted)]
        covariances, posteriors = Counts.empty(problem, *likes[:2]), Counts.empty(problem, *likes[2:])
        costs = _costs(frames, arcs, sign, own_scale)
        totals, means = average_costs(problem, output, scores, costs, posteriors, covariances)
        ctx.problem, ctx.sign, ctx.dtypes = (
            problem,
            sign,
            (output.dtype, output.dtype if frames is None else frames.dtype),
        )
        ctx.mark_non_differentiable(shown := totals.clone())
        ctx.save_for_backward(tether := means.new_empty(0), totals, *covariances, *posteriors)
        return means, shown, tether

    @staticmethod
    @first_order_only("an entropy, expected cost or KL divergence over frames")
    def backward(ctx: Any, grad: Tensor, *unused: Tensor) -> Gradients:
        _, totals, *counts = ctx.saved_tensors
        of_scores = _spread(ctx.problem, Counts(*counts[:2]), grad, totals, ctx.dtypes[0])
        return *of_scores, *_spread(ctx.problem, Counts(*counts[2:]), ctx.sign * grad, totals, ctx.dtypes[1]), None
