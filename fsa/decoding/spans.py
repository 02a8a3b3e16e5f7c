"""Where in an utterance a word or a token lies."""

import pickle
from dataclasses import dataclass
from multiprocessing.reduction import ForkingPickler
from typing import TypeVar

import torch
from torch import Tensor

Result = TypeVar("Result")


@dataclass(frozen=True)
class Span:
    """The `text` of a word or a token, from the frame `start` up to but not including `end`.

    Its `confidence` is from 0 to 1.
    """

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


def sent_by_value(kind: type[Result]) -> type[Result]:
    """Have multiprocessing copy results of this class. Torch would share each tensor through a file of its own,
    and a pool that returned a hundred results would run out of descriptors and hang."""
    ForkingPickler.register(kind, lambda result: (pickle.loads, (pickle.dumps(result),)))
    return kind
