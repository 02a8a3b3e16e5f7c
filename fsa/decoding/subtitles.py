"""Where subtitles and their lines break."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from fsa.decoding.spans import Span
from fsa.words.scripts import characters, width, written_out

# A cue is at most two lines of this many columns, lasts at most this long, and ends at a pause this long.
_LINE_WIDTH, _CUE_SECONDS, _PAUSE_SECONDS = 42, 6.0, 0.7
# Latin, Chinese, Arabic, Urdu, Devanagari, Armenian, Ethiopic, Burmese and Khmer.
_SENTENCE_ENDS = tuple(".?!\u2026\u3002\uff1f\uff01\uff0e\u061f\u06d4\u0964\u0965\u0589\u1362\u104b\u17d4")
_QUOTES = "\"'()[]\u00ab\u00bb\u201c\u201d\u201e\u2018\u2019\u300c\u300d\u300e\u300f\uff08\uff09"
# These stand before a name, so a capital after them begins no sentence.
_TITLES = re.compile(
    r"(mrs?|ms|mx|messrs|drs?|prof|st|mt|rev|fr|hon|gen|col|capt|lt|sgt|gov|sen|rep|pres|vs|cf|e\.g|i\.e"
    r"|mme|mlle|hr|sra?|srta|dra|sig|dott|z\.b|bzw)\.",
    re.IGNORECASE,
)


class Cue(NamedTuple):
    start: int
    end: int
    lines: list[str]


def cues(words: Sequence[Span], frame_seconds: float) -> Iterator[Cue]:
    """Subtitles that end with sentences, at pauses, or when they are full."""
    held: list[Span] = []
    for word in words:
        if not word.text.strip():
            continue  # On its own it would make an empty line, which ends a cue.
        if held and (
            _ends_sentence(held[-1].text.split()[-1], word.text)
            or (word.start - held[-1].end) * frame_seconds >= _PAUSE_SECONDS
            or (word.end - held[0].start) * frame_seconds > _CUE_SECONDS
            or max(map(width, _lines([*held, word]))) > _LINE_WIDTH
        ):
            yield Cue(held[0].start, held[-1].end, _lines(held))
            held = []
        held.append(word)
    if held:
        yield Cue(held[0].start, held[-1].end, _lines(held))


def _ends_sentence(word: str, following: str) -> bool:
    word, following = word.strip(_QUOTES), following.lstrip(_QUOTES)
    if not word.endswith("."):
        return word.endswith(_SENTENCE_ENDS)
    is_initial = len(word) == 2 and word.isupper() and word != "I."
    if is_initial or _TITLES.fullmatch(word):
        return False
    may_be_short = re.fullmatch(r"(\w{1,2}\.){2,}|\d+\.|(etc|inc|ltd|co|jr|no|vol|fig|approx|usw)\.", word.lower())
    return not may_be_short or following[:1].isupper()


def _lines(words: Sequence[Span]) -> list[str]:
    """One line if the words fit it, or else two that are as even as can be."""
    parts = [part for word in words for part in word.text.split()]
    if width(text := written_out(parts)) <= _LINE_WIDTH:
        return [text]
    parts = characters(text) if len(parts) == 1 else parts
    halves, end = [], 0
    for part in parts[:-1]:
        end = text.index(part, end) + len(part)
        halves.append([text[:end], text[end:].lstrip()])
    return min(halves, key=lambda lines: max(map(width, lines)), default=[text])
