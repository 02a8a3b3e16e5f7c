"""The times and confidences of the words on a path through a word lattice."""

import math
from bisect import bisect_left
from itertools import pairwise

import torch
from torch import Tensor

from fsa.core.fsa import Fsa
from fsa.decoding.spans import Span, token_runs
from fsa.decoding.vocabulary import Vocabulary
from fsa.graphs.tokens import WORD_PIECE_MARK
from ragged.indexes import gather, ranges, splits_from_sizes

# Below 1, since a network's frames are not independent, and paths' scores overstate its certainty.
_POSTERIOR_SCALE = 0.5


def token_spans(path: Fsa, vocabulary: Vocabulary) -> tuple[list[int], list[Span]]:
    """The ids and spans of a path's tokens. A confidence is the token's highest probability."""
    ids, starts, ends = (column.tolist() for column in token_runs(path.frame_labels.values, vocabulary.blank))
    scores = path.frame_scores.values.tolist()
    return ids, [
        Span(vocabulary.token(token), start, end, math.exp(min(max(scores[start:end]), 0)))
        for token, start, end in zip(ids, starts, ends)
    ]


def _boundaries(path: Fsa, ids: list[int], tokens: list[Span], vocabulary: Vocabulary) -> list[int]:
    """[word + 1] frames, such that a word's tokens begin between its two."""
    marks = path.end_frames[path.labels > 0].tolist()
    if vocabulary.marks_word_ends:
        return [0, *marks]
    starts = [
        token.start
        for previous, own, token in zip([-1, *ids], ids, tokens)
        if own not in vocabulary.silent_tokens
        and (previous in (-1, *vocabulary.silent_tokens) or token.text.startswith(WORD_PIECE_MARK))
    ]
    starts.append(path.frame_labels.numel())
    if len(starts) - len(marks) in (1, 2):  # One more where the speech stops within a word.
        return starts[: len(marks) + 1]
    return [0, *(mark - 1 for mark in marks[1:]), starts[-1]]  # Such graphs name a word as early as they can.


def _posteriors(lattice: Fsa, words: Tensor, frames: Tensor) -> Tensor:
    """For each word, the share of the lattice's paths that have it at its frame. The frames ascend."""
    scaled = Fsa(lattice.arcs)
    scaled.scores = lattice.scores * _POSTERIOR_SCALE
    shares = scaled.get_arc_post(use_double_scores=True, log_semiring=True).exp()
    ends = lattice.end_frames.maximum(lattice.start_frames + 1)
    firsts, lasts = (torch.searchsorted(frames, each, out_int32=True) for each in (lattice.start_frames, ends))
    splits, count = splits_from_sizes(lasts - firsts)
    arcs, covered = ranges(splits, count, None, 0), ranges(splits, count, firsts, 1)
    agrees = gather(lattice.labels, arcs) == gather(words, covered)
    return shares.new_zeros(len(words)).index_add_(0, covered, gather(shares, arcs) * agrees).clamp_(max=1)


def word_spans(lattice: Fsa, path: Fsa, vocabulary: Vocabulary) -> list[Span]:
    """A word runs from its first token to its last, silent ones aside."""
    is_word = path.labels > 0
    if not is_word.any():
        return []
    ids, tokens = token_spans(path, vocabulary)
    spoken = [token for own, token in zip(ids, tokens) if own not in vocabulary.silent_tokens]
    starts, times = [token.start for token in spoken], []
    for begin, end in pairwise(_boundaries(path, ids, tokens, vocabulary)):
        first, last = bisect_left(starts, begin), bisect_left(starts, end) - 1
        times.append((spoken[first].start, spoken[last].end) if first <= last else (end, end))
    middles = path.labels.new_tensor([(start + end) // 2 for start, end in times])
    middles = middles.minimum(path.end_frames[is_word] - 1).maximum(path.start_frames[is_word])
    words = path.labels[is_word]
    confidences = _posteriors(lattice, words, middles).tolist()
    return [Span(path.labels_sym[word], *time, share) for word, time, share in zip(words.tolist(), times, confidences)]
