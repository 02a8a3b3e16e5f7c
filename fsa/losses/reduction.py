"""The options that losses share."""

import math

from torch import Tensor


def check_reduction(reduction: str) -> None:
    if reduction not in ("none", "mean", "sum"):
        raise ValueError(f"reduction must be 'none', 'mean' or 'sum', not {reduction!r}")


def checked_delay_penalty(delay_penalty: float) -> float:
    """As in k2, a negative one counts as 0."""
    if not math.isfinite(delay_penalty):
        raise ValueError(f"delay_penalty must be finite, not {delay_penalty}")
    return max(float(delay_penalty), 0.0)


def reduced(losses: Tensor, reduction: str, zero_infinity: bool = False) -> Tensor:
    """Apply `reduction` to [utterance] losses. The mean of none is 0.

    With `zero_infinity`, a loss of +inf counts as 0. NaN always stays, so that a diverged model shows.
    """
    check_reduction(reduction)
    if zero_infinity:
        losses = losses.masked_fill(losses == math.inf, 0)
    if reduction == "none":
        return losses
    return losses.mean() if reduction == "mean" and len(losses) else losses.sum()
