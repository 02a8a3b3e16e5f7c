"""Telling speech that does not fit a grammar, by how much worse its best sentence scores than free spelling."""

import math
from typing import NamedTuple

from torch import Tensor

from fsa.core.dense import DenseFsaVec
from fsa.decoding.result import Decoding

REJECT = 2.5  # Nats for each token.


class Heard(NamedTuple):
    """The best class at each frame so far."""

    score: float = 0.0
    num_tokens: int = 0
    last_class: int = -1

    def after(self, frames: Tensor, blank: int) -> "Heard":
        """With these [frame][class] log-probabilities too."""
        if len(frames) == 0:
            return self
        scores, classes = frames.max(1)
        is_new = classes.diff(prepend=classes.new_full((1,), self.last_class)) != 0
        count = int((is_new & (classes != blank)).sum())
        return Heard(self.score + float(scores.double().sum()), self.num_tokens + count, int(classes[-1]))


def heard_in(dense: DenseFsaVec, blank: int) -> list[Heard]:
    rows, spans = dense._output.flatten(0, 1), zip(dense._first_rows.tolist(), dense._duration.tolist())
    return [Heard().after(rows[first : first + count], blank) for first, count in spans]


def checked_limit(reject: bool | float) -> float | None:
    if isinstance(reject, bool):
        return REJECT if reject else None
    if not 0 <= reject < math.inf:
        raise ValueError(f"reject must be True, False or a number from 0 up, not {reject}")
    return float(reject)


def judged(decoding: Decoding, heard: Heard, limit: float) -> Decoding:
    """The decoding with its `misfit`, and with no words if that is over the limit."""
    misfit = max(heard.score - decoding.best.am_score, 0.0) / max(heard.num_tokens, 1)
    if misfit > limit + 1e-4:  # The two sums are rounded differently.
        decoding = Decoding(decoding._word_lattice.emptied(), decoding._rules)
        decoding.rejected = True
    decoding.misfit = misfit
    return decoding
