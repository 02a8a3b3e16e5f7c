"""Where in an utterance a word or a token lies."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Span:
    """A word or a token, from the frame `start` up to but not including `end`, with a confidence from 0 to 1."""

    text: str
    start: int
    end: int
    confidence: float


def token_runs(labels: Tensor, blank: int) -> tuple[Tensor, Tensor, Tensor]:
    """Collapse one utterance's [frame] labels as CTC does: each token's id, first frame and end (exclusive)."""
    ids, counts = torch.unique_consecutive(labels, return_counts=True)
    ends = counts.cumsum(0)
    spoken = ids != blank
    return ids[spoken], (ends - counts)[spoken], ends[spoken]
