"""Arc scores in k2's form: px, [B, S, T + 1] for 'regular' and otherwise [B, S, T], and py, [B, S + 1, T]."""

import math

from torch import Tensor

from fsa.losses.transducer.additive import additive_transcripts, smoothed_scores
from fsa.losses.transducer.inputs import Extents, check_rnnt_type, check_scores, extents_of
from fsa.losses.transducer.joint import Band, joint_scores, pruned_band, unpruned_band
from ragged.indexes import count_up
from ragged.launch import eager


def _without_emission_at_end(px: Tensor, extents: Extents) -> Tensor:
    return px.scatter(2, extents.boundary[:, 3, None, None].long().expand(-1, px.shape[1], 1), -math.inf)


def of_type(px: Tensor, py: Tensor, extents: Extents, rnnt_type: str) -> Tensor:
    """px under the rule of `rnnt_type`."""
    check_rnnt_type(rnnt_type)
    if rnnt_type == "regular":
        return _without_emission_at_end(px, extents)
    return px + py[:, 1:] if rnnt_type == "constrained" else px


def _on_grid(logits: Tensor, band: Band, rnnt_type: str, hat: bool = False) -> tuple[Tensor, Tensor]:
    extents = band.transcripts.extents
    emit, blank = joint_scores(logits, band._replace(transcripts=band.transcripts.unbounded()), hat)
    positions = (band.starts[:, None, :] + count_up(logits.shape[2], logits.device)[:, None]).long()  # [b][slot][t]

    def spread(scores: Tensor, frames: int) -> Tensor:
        return scores.new_full((len(scores), extents.symbols + 1, frames), -math.inf).scatter_(1, positions, scores.mT)

    px, py = spread(emit, extents.frames + (rnnt_type == "regular"))[:, :-1], spread(blank, extents.frames)
    return of_type(px, py, extents, rnnt_type).contiguous(), py


@eager
def fix_for_boundary(px: Tensor, boundary: Tensor | None = None) -> Tensor:
    """`px`, [B, S, T + 1], with -inf in each utterance's column t_end: no symbol follows the last frame.

    `boundary` is as for `rnnt_loss`.
    """
    check_scores(px, "px", batch=None, symbols=None, frames=None)
    if boundary is None:
        return px
    return _without_emission_at_end(px, extents_of(boundary, len(px), px.shape[1], px.shape[2] - 1, px.device))


@eager
def get_rnnt_logprobs(
    lm: Tensor,
    am: Tensor,
    symbols: Tensor,
    termination_symbol: int,
    rnnt_type: str = "regular",
    boundary: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """The (px, py) that `mutual_information_recursion` sums into the simple loss.

    The arguments are those of `rnnt_loss_simple`, and the rest as for `rnnt_loss`.
    """
    return get_rnnt_logprobs_smoothed(lm, am, symbols, termination_symbol, 0.0, 0.0, boundary, rnnt_type)


@eager
def get_rnnt_logprobs_smoothed(
    lm: Tensor,
    am: Tensor,
    symbols: Tensor,
    termination_symbol: int,
    lm_only_scale: float = 0.1,
    am_only_scale: float = 0.1,
    boundary: Tensor | None = None,
    rnnt_type: str = "regular",
) -> tuple[Tensor, Tensor]:
    """The (px, py) that `mutual_information_recursion` sums into the smoothed loss.

    The arguments are those of `rnnt_loss_smoothed`, and the rest as for `rnnt_loss`.
    """
    transcripts = additive_transcripts(lm, am, symbols, termination_symbol, boundary)
    px, py = smoothed_scores(lm, am, transcripts, rnnt_type == "regular", lm_only_scale, am_only_scale)
    return of_type(px, py, transcripts.extents, rnnt_type), py


@eager
def get_rnnt_logprobs_joint(
    logits: Tensor,
    symbols: Tensor,
    termination_symbol: int,
    rnnt_type: str = "regular",
    boundary: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """The (px, py) that `mutual_information_recursion` sums into the full loss, with arguments as for `rnnt_loss`."""
    return _on_grid(logits, unpruned_band(logits, symbols, termination_symbol, boundary), rnnt_type)


@eager
def get_rnnt_logprobs_pruned(
    logits: Tensor,
    symbols: Tensor,
    ranges: Tensor,
    termination_symbol: int,
    boundary: Tensor | None,
    rnnt_type: str = "regular",
) -> tuple[Tensor, Tensor]:
    """The (px, py) that `mutual_information_recursion` sums into the pruned loss, with -inf outside the ranges.

    The arguments are those of `rnnt_loss_pruned`, and the rest as for `rnnt_loss`.
    """
    return _on_grid(logits, pruned_band(logits, symbols, ranges, termination_symbol, boundary), rnnt_type)


@eager
def get_hat_logprobs_pruned(
    logits: Tensor,
    symbols: Tensor,
    ranges: Tensor,
    termination_symbol: int,
    boundary: Tensor | None,
    rnnt_type: str = "regular",
) -> tuple[Tensor, Tensor]:
    """The (px, py) of the pruned loss with `use_hat_loss`.

    The arguments are those of `rnnt_loss_pruned`, and the rest as for `rnnt_loss`.
    """
    return _on_grid(logits, pruned_band(logits, symbols, ranges, termination_symbol, boundary), rnnt_type, hat=True)
