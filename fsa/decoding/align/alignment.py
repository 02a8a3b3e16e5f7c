"""CTC forced alignment: when each word and token of a known transcript was said."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import accumulate
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fsa.core.dense import DenseFsaVec, Lengths, NetworkOutput, as_dense
from fsa.core.emissions import check_emissions
from fsa.decoding.align.best_path import best_paths
from fsa.decoding.align.nodes import TranscriptNodes, fewest_frames
from fsa.decoding.align.written_spans import written_spans
from fsa.decoding.spans import Span, sent_by_value, token_runs
from fsa.words.blank import BlankCheck, ClassOrder
from fsa.words.lexicon import Lexicon
from fsa.words.transcripts import (
    BETWEEN_WORDS,
    Place,
    Slot,
    Transcript,
    TranscriptReader,
    Transcripts,
    UnknownWord,
    listed_transcripts,
)
from fsa.words.written import Written, WrittenReader
from ragged import RaggedTensor
from ragged.indexes import empty_ints, first_true, ranges, splits_from_sizes
from ragged.launch import eager
from ragged.shape import shape_of

_CELLS_AT_ONCE = 1 << 20  # Of log_probs, while they are normalised.


@sent_by_value
@dataclass(frozen=True, eq=False)
class Alignment:
    """What `align` finds for one utterance: its best path, and where the tokens and words lie on it.

    `labels` is [frame] the class that the path reads, and `score` the path's log-probability. `tokens` and `words` hold
    a Span for each. If there is no path, `error` says why, `score` is -inf and the rest is empty.
    """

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
    log_probs: NetworkOutput,
    lengths: Lengths | None,
    transcripts: Transcripts,
    lexicon: Lexicon | None = None,
    *,
    blank: int | None = None,
    exact: bool = False,
) -> list[Alignment]:
    """An Alignment for each utterance: the best CTC path through its transcript, with the frames of tokens and words.

    `log_probs` is a padded [utterance][frame][class] tensor with its `lengths`, or any other form of a network's
    output with None. It may hold logits, with a warning. `transcripts` are as for `numerator_graphs`: token ids or,
    given a `lexicon`, words, with alternatives and wildcards. Words may be as people write them, with punctuation,
    digits and notes in brackets. `blank` defaults to the lexicon's, or else 0. A span's confidence
    is the mean probability of the path's token over the frames that read one of its tokens.

    The path is proved to be the best for up to 30,000 frames, and at any length if `exact`. Otherwise
    checks in linear time stand in for the proof where they pass; docs/alignment.md says what they ensure.
    An utterance that cannot be aligned has an `error`, and the others are unaffected.

    >>> log_probs = (9 * torch.eye(4)[[0, 2, 2, 3, 1, 3, 0]]).log_softmax(-1)  # [frame][class]
    >>> (result,) = align([log_probs], None, ["Hi I"], Lexicon([], ["<blk>", "|", "h", "i"]))
    >>> [(word.text, word.start, word.end) for word in result.words]
    [('Hi', 1, 4), ('I', 5, 6)]
    """
    dense, transcripts = as_dense(log_probs, "log_probs", lengths), listed_transcripts(transcripts)
    if len(transcripts) != dense.dim0():
        raise ValueError(
            f"transcripts needs an entry for each of {dense.dim0()} utterances, but has {len(transcripts)}"
        )
    if not transcripts:
        return []
    check_emissions(dense, "log_probs")
    order: ClassOrder | None = None
    written: list[Written | None] = [None] * len(transcripts)
    if lexicon is not None:
        lexicon = lexicon._loosened()
        dense, order, blank = _in_lexicon_order(dense, lexicon, blank)
        written = list(map(WrittenReader(lexicon).read, transcripts))
        transcripts = [given if each is None else each.items for given, each in zip(transcripts, written)]
    rows = dense._log_probs.detach().flatten(0, 1).contiguous()  # [row][class]
    blank = _checked_blank(blank, lexicon, rows.shape[1])
    parsed = _read(transcripts, lexicon, blank, rows.shape[1])
    tops = rows.amax(1)
    has_bad_rows = not bool(tops.isfinite().all())

    nodes, usable, errors = TranscriptNodes(blank, rows.shape[1]), [], {}
    for i, (first, length) in enumerate(zip(dense._first_rows.tolist(), dense._duration.tolist())):
        transcript = parsed[i]
        if isinstance(transcript, str):
            errors[i] = transcript
        elif error := _shortage(transcript.places, length) or (
            has_bad_rows and _bad_frame(tops[first : first + length])
        ):
            errors[i] = error
        else:
            nodes.add(transcript.places)
            usable.append(_Utterance(i, first, length, transcript.words))
    results = _aligned(rows, tops, nodes, usable, lexicon, exact) if usable else {}
    if lexicon is not None:
        results = {i: _as_given(result, order, written[i], lexicon) for i, result in results.items()}
    no_path = "every path through the transcript has a probability of zero"
    return [
        results.get(i) or Alignment(-math.inf, empty_ints(0, rows.device), [], [], errors.get(i, no_path))
        for i in range(len(parsed))
    ]


def _in_lexicon_order(
    dense: DenseFsaVec, lexicon: Lexicon, blank: int | None
) -> tuple[DenseFsaVec, ClassOrder | None, int | None]:
    """Where the lexicon has only guessed its blank, the output or `blank` may overrule it."""
    is_guess = lexicon._alphabet.guesses_blank
    check = BlankCheck(lexicon.tokens, lexicon.blank, is_guess)
    if is_guess and blank is not None and blank >= 0 and check.is_spare(blank) and check.is_spare(lexicon.blank):
        check, blank = BlankCheck(lexicon.tokens, lexicon.blank, is_guess, blank), None
    return *check.applied(dense), blank


def _as_given(result: Alignment, order: ClassOrder | None, written: Written | None, lexicon: Lexicon) -> Alignment:
    """With the network's own classes, and the words as they were written."""
    if order is not None:
        result = replace(result, labels=result.labels.new_tensor(order)[result.labels])
    if written is None:
        return result
    ids, pauses = lexicon.tokens._sym2id, (lexicon.separator, lexicon.silence)
    heard = [token for token in result.tokens if ids.get(token.text, lexicon.blank) not in pauses]
    return replace(result, words=written_spans(written, result.words, heard, len(result.labels)))


def _checked_blank(blank: int | None, lexicon: Lexicon | None, num_classes: int) -> int:
    if blank is None:
        blank = 0 if lexicon is None else lexicon.blank
    if not 0 <= blank < num_classes:
        raise ValueError(f"blank is {blank}, but log_probs has {num_classes} classes")
    if lexicon is not None and blank != lexicon.blank:
        raise ValueError(f"blank is {blank}, but the lexicon's blank is {lexicon.blank}")
    return blank


def _read(transcripts: list[Any], lexicon: Lexicon | None, blank: int, num_classes: int) -> list[Transcript | str]:
    """Each transcript, or why its words cannot be spelled."""

    def check_token(token: int, where: str) -> None:
        if token == blank or not 0 <= token < num_classes:
            problem = "which is the blank" if token == blank else f"but log_probs has {num_classes} classes"
            raise ValueError(f"{where} is {token}, {problem}")

    def check_spelling(tokens: Iterable[int], owner: str) -> None:
        if (highest := max(tokens)) >= num_classes:
            raise ValueError(f"{owner} has the token {highest}, but log_probs has {num_classes} classes")

    reader = TranscriptReader(lexicon, check_token, check_spelling, loose_ends=True)
    parsed: list[Transcript | str] = []
    for i, transcript in enumerate(transcripts):
        try:
            parsed.append(reader.read(transcript, f"transcripts[{i}]"))
        except UnknownWord as error:
            parsed.append(f"the lexicon cannot spell {error.args[0]!r}")
    return parsed


def _shortage(places: list[Place], length: int) -> str | None:
    sizes = (len(next(iter(place.spellings))) if isinstance(place, Slot) else math.inf for place in places)
    is_roomy = 2 * sum(sizes) <= length  # Even with a blank after every token.
    if is_roomy or (needed := fewest_frames(places)) <= length:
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
    # Nodes differ from one utterance to the next, so no run of them crosses a boundary. An unspelled word's node
    # reads many tokens.
    _, starts, ends = token_runs((path.long() * rows.shape[1] + labels) * spoken, 0)
    run_splits, num_spoken = splits_from_sizes(ends - starts)
    masses = RaggedTensor(shape_of([run_splits], num_spoken), probabilities).sum()
    bounds = torch.searchsorted(starts, splits.long()).tolist()
    runs = [column.tolist() for column in (path[starts], labels[starts], starts, ends, masses)]

    name_of = cache(str if lexicon is None else lambda token: str(lexicon.tokens._id2sym.get(token, token)))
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
    runs: Iterable[tuple[int, int, int, int, float]],
    offset: int,
    nodes: TranscriptNodes,
    name_of: Callable[[int], str],
    words: Sequence[str],
) -> tuple[list[Span], list[Span]]:
    """Tokens and words, from each run's node, label, first frame, end (`offset` too high) and probability mass."""
    tokens = []
    starts, ends, frames, masses = [0] * len(words), [0] * len(words), [0] * len(words), [0.0] * len(words)
    for node, label, start, end, mass in runs:
        tokens.append(Span(name_of(label), start - offset, end - offset, mass / (end - start)))
        if (word := nodes.words[node]) != BETWEEN_WORDS:
            if not frames[word]:
                starts[word] = start - offset
            ends[word] = end - offset
            frames[word] += end - start
            masses[word] += mass
    said = (word for word, count in enumerate(frames) if count)  # Not the alternatives that were passed over.
    return tokens, [Span(words[i], starts[i], ends[i], masses[i] / frames[i]) for i in said]
