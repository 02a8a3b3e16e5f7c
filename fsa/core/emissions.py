"""Telling log-probabilities from what is often passed in their place."""

import warnings

import numpy as np
import torch
from torch import Tensor

from fsa.core.dense import DenseFsaVec, steps_of
from fsa.core.fsa import Fsa, survey_of

_SAMPLED_FRAMES = 8
_STRAY_SHARE = 0.01  # Of the probability, on average.
_ROUNDING = 0.05  # Above that of bfloat16.


def _near_zero(values: Tensor) -> bool:
    return float(values.abs().max()) < _ROUNDING


def are_logits(frames: Tensor, name: str, padded: Tensor | None = None) -> bool:
    """Whether a sampled frame of [frame][class] scores has one above 0, which no log-probability is.

    Probabilities, and a transposed matrix, are a ValueError. `padded` is the matrix that `frames` were cut from.
    Scaled and penalised log-probabilities pass. So do NaN and inf, which the search reports.
    """
    if frames.numel() == 0:
        return False
    sample = frames.detach()[:: -(-len(frames) // _SAMPLED_FRAMES)].float().cpu().numpy(force=True)
    with np.errstate(all="ignore"):  # On so few numbers NumPy is several times quicker than torch.
        if np.abs(np.log(np.exp(sample).sum(1))).max() < _ROUNDING:
            return False
    for matrix in (each.detach().float() for each in (frames, padded) if each is not None):
        if matrix.min() >= 0 and any(_near_zero(matrix.sum(dim) - 1) for dim in (0, 1)):
            raise ValueError(f"{name} holds probabilities; take their logs")
        if min(matrix.shape) > 1 and _near_zero(matrix.logsumexp(0)):
            raise ValueError(f"{name} is [class][frame]; it must be transposed, to [frame][class]")
    return _ROUNDING <= float(sample.max()) < torch.inf


def check_frames(frames: Tensor, name: str, padded: Tensor | None = None) -> None:
    """`are_logits`, with a warning if so. Python shows it once, since it always comes from this line."""
    if are_logits(frames, name, padded):
        message = "holds logits, not log-probabilities: the best path stands, but apply log_softmax for true scores"
        warnings.warn(f"{name} {message}", stacklevel=1)


def check_emissions(dense: DenseFsaVec, name: str) -> None:
    """`check_frames` for the longest segment, which stands for its batch."""
    durations = dense._duration.tolist()
    if longest := max(durations, default=0):
        sequence, start = divmod(int(dense._first_rows[durations.index(longest)]), dense._output.shape[1])
        padded = dense._output[sequence]
        check_frames(padded[start : start + longest], name, padded)


def warn_of_extra_classes(output: DenseFsaVec | Tensor, graph: Fsa, num_named: int) -> None:
    """Warn if classes past the graph's labels, and past its `num_named` tokens, hold real probability."""
    rows = output if isinstance(output, Tensor) else output._output.flatten(0, 1)
    known = max(num_named, max(survey_of(graph).max_labels) + 1)
    if rows.shape[1] <= known:
        return
    rows = rows.detach().float()
    shares = (rows[:, known:].logsumexp(1) - rows.logsumexp(1)).exp()
    if isinstance(output, DenseFsaVec):
        used = steps_of(output)[1]
        shares = shares[used[used >= 0]]
    if shares.nanmean() > _STRAY_SHARE or (shares > 0.5).any():
        warnings.warn(
            f"the network's output has {rows.shape[1]} classes and the graph only {known} tokens, but the others hold "
            "real probability: the graph may be for another model, or the blank may be a class that it does not list",
            stacklevel=1,
        )
