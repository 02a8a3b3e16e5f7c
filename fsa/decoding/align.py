"""CTC forced alignment: when each word and token of a known transcript was said."""

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import accumulate
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fsa.core.dense import DenseFsaVec, as_dense
from fsa.core.emissions import check_emissions
from fsa.core.files import split_words
from fsa.decoding.align_nodes import NO_WORD, Slot, SpelledWord, TranscriptNodes, fewest_frames, word_slots
from fsa.decoding.align_search import best_paths
from fsa.decoding.spans import Span, token_runs
from fsa.graphs.lexicon import Lexicon
from ragged import RaggedTensor
from ragged.indexes import empty_ints, first_true, ranges, splits_from_sizes
from ragged.launch import eager
from ragged.shape import shape_of

_CELLS_AT_ONCE = 1 << 20  # Of log_probs, while they are normalised.


@dataclass(frozen=True, eq=False)
class Alignment:
    """One utterance's best path. If it has none, `error` says why, `score` is -inf and the rest is empty."""

    score: float  # The sum of log_probs along the path, with the lexicon's scores for its spellings and silences.
    labels: Tensor  # [frame] int32, on the device of log_probs
    tokens: list[Span]
    words: list[Span]  # Empty for a transcript of token ids.
    error: str | None = None


class _Utterance(NamedTuple):
    position: int  # In the batch.
    first_row: int
    length: int
    words: Sequence[str]


@eager
def align(
    log_probs: Tensor | DenseFsaVec | RaggedTensor,
    lengths: Tensor | Sequence[int] | None,
    transcripts: Sequence[Sequence[int]] | Sequence[Sequence[str]] | RaggedTensor,
    lexicon: Lexicon | None = None,
    *,
    blank: int | None = None,
    exact: bool = False,
) -> list[Alignment]:
    """The best CTC path through each transcript, with the spans of its tokens and words.

    `log_probs` is [utterance][frame][class], and may be logits, with a warning. For a DenseFsaVec or a RaggedTensor,
    `lengths` is None. A transcript is a list of token ids or, given a `lexicon`, a string or a list of
    words. `blank` defaults to the lexicon's, or else 0. A span's confidence is the mean probability of
    the path's token over the frames that read one of its tokens.

    The path is proved to be the best for up to 30,000 frames, and at any length if `exact`. Otherwise
    checks in linear time stand in for the proof where they pass; docs/alignment.md says what they ensure.
    An utterance that cannot be aligned has an `error`, and the others are unaffected.
    """
    if isinstance(log_probs, Tensor) == (lengths is None):
        raise TypeError(
            "lengths must be given with a tensor of log_probs, and be None with a DenseFsaVec or a RaggedTensor"
        )
    dense = as_dense(log_probs if lengths is None else (log_probs, lengths), "log_probs")  # type: ignore[arg-type]
    check_emissions(dense, "log_probs")
    rows = dense._log_probs.detach().flatten(0, 1).contiguous()  # [row][class]
    blank = _checked_blank(blank, lexicon, rows.shape[1])
    parsed = _parsed(transcripts, dense.dim0(), lexicon, blank, rows.shape[1])
    tops = rows.amax(1)
    has_bad_rows = not bool(tops.isfinite().all())

    nodes, usable, errors = TranscriptNodes(blank), [], {}
    for i, (first, length) in enumerate(zip(dense._first_rows.tolist(), dense._duration.tolist())):
        words, slots, error = parsed[i]
        error = (
            error or _shortage(slots, length) or (_bad_frame(tops[first : first + length]) if has_bad_rows else None)
        )
        if error:
            errors[i] = error
        else:
            nodes.add(slots)
            usable.append(_Utterance(i, first, length, words))
    results = _aligned(rows, tops, nodes, usable, lexicon, exact) if usable else {}
    no_path = "every path through the transcript has a probability of zero"
    return [
        results.get(i) or Alignment(-math.inf, empty_ints(0, rows.device), [], [], errors.get(i, no_path))
        for i in range(len(parsed))
    ]


def _checked_blank(blank: int | None, lexicon: Lexicon | None, num_classes: int) -> int:
    if not isinstance(lexicon, Lexicon | None):
        raise TypeError(f"lexicon must be a Lexicon or None, not {type(lexicon).__name__}")
    if blank is None:
        blank = 0 if lexicon is None else lexicon.blank
    try:
        blank = operator.index(blank)
    except TypeError:
        raise TypeError(f"blank must be an integer, not {type(blank).__name__}") from None
    if not 0 <= blank < num_classes:
        raise ValueError(f"blank is {blank}, but log_probs has {num_classes} classes")
    if lexicon is not None and blank != lexicon.blank:
        raise ValueError(f"blank is {blank}, but the lexicon's blank is {lexicon.blank}")
    return blank


_Parsed = tuple[Sequence[str], list[Slot], str | None]  # Words, slots, and why the words cannot be spelled.


def _parsed(transcripts: Any, count: int, lexicon: Lexicon | None, blank: int, num_classes: int) -> list[_Parsed]:
    transcripts = _listed(transcripts, "transcripts")
    if len(transcripts) != count:
        raise ValueError(f"transcripts needs an entry for each of {count} utterances, but has {len(transcripts)}")
    if lexicon is None:
        return [
            ([], _id_slots(ids, f"transcripts[{i}]", blank, num_classes), None) for i, ids in enumerate(transcripts)
        ]

    def check_tokens(ids: Sequence[int | None], what: str) -> None:
        if (largest := max(token or 0 for token in ids)) >= num_classes:
            raise ValueError(f"the lexicon has the token {largest} in {what}, but log_probs has {num_classes} classes")

    @cache
    def spelled(word: str) -> SpelledWord:
        found = SpelledWord.of(word, lexicon)
        for ids in found.spellings:
            check_tokens(ids, repr(word))
        return found

    check_tokens([lexicon.separator, lexicon.silence], "the gaps between words")
    parsed: list[_Parsed] = []
    for i, transcript in enumerate(transcripts):
        given = split_words(transcript, lexicon.spellings) if isinstance(transcript, str) else transcript
        words = _listed(given, f"transcripts[{i}]")
        if not all(isinstance(word, str) for word in words):
            raise TypeError(f"with a lexicon, transcripts[{i}] must be a string or a list of words")
        if unknown := [word for word in words if not spelled(word).spellings]:
            parsed.append((words, [], f"the lexicon cannot spell {unknown[0]!r}"))
        else:
            parsed.append((words, word_slots(list(map(spelled, words)), lexicon), None))
    return parsed


def _listed(values: Any, name: str) -> Sequence[Any]:
    listed = values.tolist() if hasattr(values, "tolist") else values
    if isinstance(listed, str | bytes) or not isinstance(listed, Sequence):
        raise TypeError(f"{name} must be a list, not {type(listed).__name__}")
    return listed


def _id_slots(transcript: Any, name: str, blank: int, num_classes: int) -> list[Slot]:
    try:
        ids = list(map(operator.index, _listed(transcript, name)))
    except TypeError:
        raise TypeError(f"{name} must be a list of token ids; words need a lexicon") from None
    for token in set(ids):
        if token == blank or not 0 <= token < num_classes:
            problem = "which is the blank" if token == blank else f"but log_probs has {num_classes} classes"
            raise ValueError(f"{name}[{ids.index(token)}] is {token}, {problem}")
    return [Slot({tuple(ids): 0.0})] if ids else []


def _shortage(slots: list[Slot], length: int) -> str | None:
    is_roomy = (
        2 * sum(len(next(iter(slot.spellings))) for slot in slots) <= length
    )  # Even with a blank after every token.
    if is_roomy or (needed := fewest_frames(slots)) <= length:
        return None
    return f"the transcript needs at least {needed} frames, but there are {length}"


def _bad_frame(tops: Tensor) -> str | None:
    if not (bad := ~tops.isfinite()).any():
        return None
    frame = first_true(bad)
    return f"frame {frame} " + ("is -inf for every class" if tops[frame] < 0 else "holds NaN or +inf")


def _aligned(
    rows: Tensor, tops: Tensor, nodes: TranscriptNodes, usable: list[_Utterance], lexicon: Lexicon | None, exact: bool
) -> dict[int, Alignment]:
    """By position in the batch, the alignments of those utterances that have a path."""
    device = rows.device
    first_rows, lengths = [each.first_row for each in usable], [each.length for each in usable]
    path, labels, found = best_paths(nodes, rows, tops, first_rows, lengths, exact)  # [utterance][frame]
    splits, total = splits_from_sizes(torch.tensor(lengths, device=device), "frames")
    frame_rows = ranges(splits, total, torch.tensor(first_rows, dtype=torch.int32, device=device), 1)
    scores = RaggedTensor(shape_of([splits], total), rows[frame_rows, labels].double()).sum().tolist()

    spoken = path > 0
    probabilities = _probabilities(rows, frame_rows[spoken], labels[spoken])
    # Nodes differ from one utterance to the next, so no run of them crosses a boundary.
    run_nodes, starts, ends = token_runs(path, 0)
    run_splits, num_spoken = splits_from_sizes(ends - starts)
    masses = RaggedTensor(shape_of([run_splits], num_spoken), probabilities).sum()
    bounds = torch.searchsorted(starts, splits.long()).tolist()
    runs = [column.tolist() for column in (run_nodes, starts, ends, masses)]

    name_of = cache(str if lexicon is None else lambda token: str(lexicon.tokens[token]))
    results = {}
    for i, (utterance, offset) in enumerate(zip(usable, accumulate(lengths, initial=0))):
        if found[i]:
            own = [column[bounds[i] : bounds[i + 1]] for column in runs]
            tokens, words = _spans(zip(*own), offset, nodes, name_of, utterance.words)
            score = scores[i] + sum(nodes.entry_scores.get(node, 0.0) for node in own[0])
            results[utterance.position] = Alignment(score, labels[offset : offset + lengths[i]], tokens, words)
    return results


def _probabilities(rows: Tensor, chosen: Tensor, labels: Tensor) -> Tensor:
    """Of each label in its chosen row, a piece at a time: a copy of all the rows could outweigh the search."""
    step = max(1, _CELLS_AT_ONCE // rows.shape[1])
    pieces = zip(chosen.split(step), labels.long().split(step))
    return torch.cat([rows[some].softmax(1).gather(1, ids[:, None])[:, 0].double() for some, ids in pieces])


def _spans(
    runs: Iterable[tuple[int, int, int, float]],
    offset: int,
    nodes: TranscriptNodes,
    name_of: Callable[[int], str],
    words: Sequence[str],
) -> tuple[list[Span], list[Span]]:
    """Tokens and words, from each run's node, first frame and end (`offset` too high), and sum of probabilities."""
    tokens = []
    starts, ends, frames, masses = [0] * len(words), [0] * len(words), [0] * len(words), [0.0] * len(words)
    for node, start, end, mass in runs:
        tokens.append(Span(name_of(nodes.labels[node]), start - offset, end - offset, mass / (end - start)))
        if (word := nodes.words[node]) != NO_WORD:
            if not frames[word]:
                starts[word] = start - offset
            ends[word] = end - offset
            frames[word] += end - start
            masses[word] += mass
    return tokens, list(map(Span, words, starts, ends, map(operator.truediv, masses, frames)))
