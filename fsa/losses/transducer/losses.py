"""The four transducer losses. Each is minus the log-probability of `symbols`, [B, S], over all alignments."""

from typing import Any

import torch
from torch import Tensor

from fsa.losses.formats import result_dtype
from fsa.losses.opaque import opaque
from fsa.losses.reduction import checked_delay_penalty, reduced
from fsa.losses.transducer.additive import additive_transcripts, smoothed_scores
from fsa.losses.transducer.inputs import Extents, check_rnnt_type
from fsa.losses.transducer.joint import constrained, joint_scores, pruned_band, unpruned_band
from fsa.losses.transducer.logprobs import of_type
from fsa.losses.transducer.recursion import Occupancies, band_totals, grid_totals
from ragged.arguments import checked


def _with_delay_penalty(emit: Tensor, frame_dim: int, extents: Extents, delay_penalty: float) -> Tensor:
    """A symbol gains `delay_penalty` for each frame that it comes before the middle of its utterance."""
    if not checked_delay_penalty(delay_penalty):
        return emit
    middles = (extents.boundary[:, 3:].to(emit.dtype) - 1) / 2
    leads = middles - torch.arange(emit.shape[frame_dim], device=emit.device)  # [utterance][frame]
    return emit + (leads * delay_penalty).unsqueeze(3 - frame_dim)


@opaque(lambda logits, *_: [logits.new_empty(logits.shape[0], dtype=result_dtype(logits))], lambda *_: True)
def _band_losses(logits: Tensor, symbols: Tensor, ranges: Tensor | None, *options: Any) -> list[Tensor]:
    termination_symbol, boundary, rnnt_type, delay_penalty, hat = options
    if ranges is None:
        band = unpruned_band(logits, symbols, termination_symbol, boundary, may_wait=False)
    else:
        band = pruned_band(logits, symbols, ranges, termination_symbol, boundary, may_wait=False)
    check_rnnt_type(rnnt_type)
    extents = band.transcripts.extents
    emit, blank = joint_scores(logits, band, hat)
    if rnnt_type == "constrained":
        emit = constrained(emit, blank)
    emit = _with_delay_penalty(emit, 1, extents, delay_penalty)
    return [-band_totals(emit, blank, band.starts, extents, rnnt_type == "regular")]


def _fake_additive(
    lm: Tensor, am: Tensor, am_only_scale: float, rnnt_type: str, return_grad: bool, *_: Any
) -> list[Tensor]:
    (batch, positions), frames = lm.shape[:2], am.shape[1]
    shapes = [(batch,), (batch, positions - 1, frames + (rnnt_type == "regular")), (batch, positions, frames)]
    return [am.new_empty(shape, dtype=result_dtype(lm, am)) for shape in shapes[: 3 if return_grad else 1]]


@opaque(_fake_additive, lambda lm, am, am_only_scale, *_: am_only_scale == 0)
def _additive_losses(
    lm: Tensor, am: Tensor, am_only_scale: float, rnnt_type: str, return_grad: bool, *rest: Any
) -> list[Tensor]:
    symbols, termination_symbol, boundary, lm_only_scale, delay_penalty = rest
    transcripts = additive_transcripts(lm, am, symbols, termination_symbol, boundary, may_wait=False)
    extents = transcripts.extents
    px, py = smoothed_scores(lm, am, transcripts, rnnt_type == "regular", lm_only_scale, am_only_scale)
    px = _with_delay_penalty(of_type(px, py, extents, rnnt_type), 2, extents, delay_penalty)
    totals, occupancies = grid_totals(px, py, extents, return_grad)
    return [-totals, *(occupancies if return_grad else ())]


@checked
def rnnt_loss(
    logits: Tensor,
    symbols: Tensor,
    termination_symbol: int,
    boundary: Tensor | None = None,
    rnnt_type: str = "regular",
    delay_penalty: float = 0.0,
    reduction: str = "mean",
    *,
    zero_infinity: bool = False,
) -> Tensor:
    """The transducer (RNN-T) loss: minus the log-probability of `symbols`, [B, S], over all alignments to T frames.

    `logits`, [B, T, S + 1, C], is the joiner's output at every node, and need not be normalised. `termination_symbol`
    is the blank's class. Row b of `boundary`, [B, 4], is (s_begin, t_begin, s_end, t_end), usually (0, 0, symbols,
    frames); without it nothing is padding.

    `rnnt_type` is "regular", for any number of symbols at a frame; "modified", for at most one; or "constrained", for
    at most one, which also pays for the blank after it. A positive `delay_penalty` favours early symbols. `reduction`
    is "mean", "sum" or "none", over utterances. An utterance with no path has a loss of inf, or 0 with `zero_infinity`.

    >>> rnnt_loss(torch.zeros(1, 2, 2, 4), torch.tensor([[3]]), 0).exp().round()  # 2 paths of 3 steps: 4^3 / 2
    tensor(32.)
    """
    (losses,) = _band_losses(logits, symbols, None, termination_symbol, boundary, rnnt_type, delay_penalty, False)
    return reduced(losses, reduction, zero_infinity)


@checked
def rnnt_loss_pruned(
    logits: Tensor,
    symbols: Tensor,
    ranges: Tensor,
    termination_symbol: int,
    boundary: Tensor | None = None,
    rnnt_type: str = "regular",
    delay_penalty: float = 0.0,
    reduction: str = "mean",
    use_hat_loss: bool = False,
    *,
    zero_infinity: bool = False,
) -> Tensor:
    """The loss over the paths within `ranges`, [B, T, R], from `logits` at those nodes, [B, T, R, C]. O(B T R C).

    With `use_hat_loss`, blank is class 0 and has the probability sigmoid(logit 0). The other classes share the rest.

    The other arguments are as for `rnnt_loss`.
    """
    options = termination_symbol, boundary, rnnt_type, delay_penalty, use_hat_loss
    return reduced(_band_losses(logits, symbols, ranges, *options)[0], reduction, zero_infinity)


@checked
def rnnt_loss_simple(
    lm: Tensor,
    am: Tensor,
    symbols: Tensor,
    termination_symbol: int,
    boundary: Tensor | None = None,
    rnnt_type: str = "regular",
    delay_penalty: float = 0.0,
    reduction: str = "mean",
    return_grad: bool = False,
    *,
    zero_infinity: bool = False,
) -> Tensor | tuple[Tensor, Occupancies]:
    """The transducer loss of the sum of `lm`, [B, S + 1, C], and `am`, [B, T, C], without forming that sum.

    With `return_grad` the result is `(loss, (px_grad, py_grad))`: the probability that a path takes each step, for
    `get_rnnt_prune_ranges`. The other arguments are as for `rnnt_loss`.
    """
    options = boundary, rnnt_type, delay_penalty, reduction, return_grad
    return rnnt_loss_smoothed(lm, am, symbols, termination_symbol, 0.0, 0.0, *options, zero_infinity=zero_infinity)


@checked
def rnnt_loss_smoothed(
    lm: Tensor,
    am: Tensor,
    symbols: Tensor,
    termination_symbol: int,
    lm_only_scale: float = 0.1,
    am_only_scale: float = 0.1,
    boundary: Tensor | None = None,
    rnnt_type: str = "regular",
    delay_penalty: float = 0.0,
    reduction: str = "mean",
    return_grad: bool = False,
    *,
    zero_infinity: bool = False,
) -> Tensor | tuple[Tensor, Occupancies]:
    """The simple loss, with each log-probability mixed with those of `lm` alone and of `am` alone.

    Their weights are `lm_only_scale` and `am_only_scale`. For the latter, `lm` is replaced by its mean distribution
    over every position of the batch. As in k2 that includes padding, so with `am_only_scale` above 0 a loss depends on
    the rest of its batch. `return_grad` is as for `rnnt_loss_simple`, and the other arguments are as for `rnnt_loss`.
    """
    rest = symbols, termination_symbol, boundary, lm_only_scale, delay_penalty
    losses, *occupancies = _additive_losses(lm, am, am_only_scale, rnnt_type, return_grad, *rest)
    loss = reduced(losses, reduction, zero_infinity)
    return (loss, (occupancies[0].detach(), occupancies[1].detach())) if return_grad else loss
