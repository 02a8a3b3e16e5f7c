"""Where in an utterance a word or a token lies."""

import pickle
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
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


def cut_span(word: Span, parts: Sequence[str], tokens: Sequence[Span]) -> list[Span]:
    """The `parts` of a word, each with the frames of the `tokens` whose texts write it, and at least one frame."""

    def ends_in_bytes(texts: Sequence[str]) -> list[int]:
        return list(accumulate(len(text.encode("utf-8", "surrogateescape")) for text in texts))

    token_ends, part_ends = ends_in_bytes([token.text for token in tokens]), ends_in_bytes(parts)
    spans: list[Span] = []
    for i, (part, begin, end) in enumerate(zip(parts, [0, *part_ends], part_ends)):
        own = tokens[min(bisect_right(token_ends, begin), len(tokens) - 1) : bisect_left(token_ends, end) + 1]
        latest = word.end - (len(parts) - 1 - i)  # Parts that share a token must leave room for one another.
        start = max(min(own[0].start, latest - 1), spans[-1].end if spans else word.start)
        stop = min(max(min(own[-1].end, latest), start + 1), word.end)
        spans.append(Span(part, start, stop, min(token.confidence for token in own)))
    return spans


def sent_by_value(kind: type[Result]) -> type[Result]:
    """Have multiprocessing copy results of this class. Torch would share each tensor through a file of its own,
    and a pool that returned a hundred results would run out of descriptors and hang."""
    ForkingPickler.register(kind, lambda result: (pickle.loads, (pickle.dumps(result),)))
    return kind
