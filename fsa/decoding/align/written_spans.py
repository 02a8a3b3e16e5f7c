"""The times of words as they were written, from those of their spoken parts."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from fsa.decoding.spans import Span
from fsa.words.scripts import written_out
from fsa.words.written import Part, Written


def written_spans(written: Written, spoken: Sequence[Span], tokens: Sequence[Span], num_frames: int) -> list[Span]:
    """`tokens` are those that write something. A word with no frames joins the one before it, or else the next."""
    starts = [token.start for token in tokens]
    owned: list[tuple[int | None, Span]] = []  # With no owner if it is one of a set of alternatives.
    reached = next_part = 0

    def fill(end_part: int, end: int) -> None:
        """The words of the parts before `end_part` that the path has passed over."""
        if owners := list(dict.fromkeys(written.owners[next_part:end_part])):
            heard = tokens[bisect_left(starts, reached) : bisect_left(starts, end)]
            owned.extend(zip(owners, _shares(len(owners), heard, reached, end)))

    for span in spoken:
        if isinstance(span.text, Part):
            fill(span.text.place, span.start)
            next_part = span.text.place + 1
        owned.append((written.owners[next_part - 1] if isinstance(span.text, Part) else None, span))
        reached = span.end
    fill(len(written.owners), num_frames)
    return _as_words(written.words, owned)


def _shares(count: int, heard: Sequence[Span], begin: int, end: int) -> list[Span]:
    """For `count` words that nothing spells: the tokens heard, parted at their longest gaps, or else the pause."""
    if len(heard) < count:
        bounds = [begin + (end - begin) * i // count for i in range(count + 1)] if end - begin >= count else []
        return [Span("", start, stop, 0.0) for start, stop in pairwise(bounds)]
    gaps = sorted(range(1, len(heard)), key=lambda i: heard[i - 1].end - heard[i].start)[: count - 1]
    return [_merged("", heard[first:stop]) for first, stop in pairwise([0, *sorted(gaps), len(heard)])]


def _merged(text: str, spans: Sequence[Span]) -> Span:
    frames = sum(span.end - span.start for span in spans)
    confidence = sum(span.confidence * (span.end - span.start) for span in spans) / frames
    return Span(text, spans[0].start, spans[-1].end, confidence)


def _as_words(words: Sequence[str], owned: Sequence[tuple[int | None, Span]]) -> list[Span]:
    groups: list[tuple[int | None, list[Span]]] = []
    for owner, span in owned:
        if owner is None or not groups or groups[-1][0] != owner:
            groups.append((owner, []))
        groups[-1][1].append(span)
    results: list[Span] = []
    next_word = 0

    def join_unspoken(end: int) -> None:
        if next_word < end:
            results[-1] = replace(results[-1], text=written_out([results[-1].text, *words[next_word:end]]))

    for owner, spans in groups:
        if owner is None:
            results.append(spans[0])
            continue
        if results:
            join_unspoken(owner)
        results.append(_merged(written_out(words[owner if results else 0 : owner + 1]), spans))
        next_word = owner + 1
    if results:
        join_unspoken(len(words))
    return results
