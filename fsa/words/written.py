"""From text as people write it, with punctuation, digits and notes, to the words that a lexicon can spell."""

import re
import unicodedata
import warnings
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import groupby
from typing import Any, NamedTuple

from fsa.core.files import split_words
from fsa.words.case import composed
from fsa.words.lexicon import Lexicon
from fsa.words.scripts import characters, is_run, written_out
from fsa.words.transcripts import Unspelled

_INNER_APOSTROPHE = re.compile(r"(?<=\w)['\u2019\u02bc](?=\w)")
_BREAKS = re.compile(r"[-/\u2010-\u2015\u2026\s]+|\.\.+|(?<=\w)[,;:\u3001\u3002\uff0c](?=\w)")
_NOTE = re.compile(r"(\[[^\[\]]+\]|<[^<>]+>|\{[^{}]+\}|\u3010[^\u3010\u3011]+\u3011)")
_CLOSERS = dict(zip("[<{\u3010(\uff08*", "]>}\u3011)\uff09*"))
_ASIDES = "(\uff08*"  # What these enclose may be spoken, or may be a note.
_SPOKEN_MARKS = "&%@#\u00a7\u2030\uff05\uff06"  # Unicode counts them as punctuation.
_LONGEST_NOTE, _LONGEST_LISTED = 12, 8  # In words, and in characters of a script without spaces.
_MOST_UNKNOWN = 0.1  # Of a transcript's words. More suggest the wrong tokens or lexicon.


def spoken_parts(word: str, lexicon: Lexicon) -> list[str]:
    """The word with as little taken out as lets it be spelled: none of "--", and two of "well-known".

    A part that still cannot be spelled, such as a number or a note in brackets, is returned too.
    """
    if is_sayable(word, lexicon):
        return [word]
    known, text = lexicon._alphabet.characters, composed(word)
    if _NOTE.search(text):
        pieces = enumerate(_NOTE.split(text))
        return [part for i, piece in pieces for part in ([piece] if i % 2 else spoken_parts(piece, lexicon))]
    text = _INNER_APOSTROPHE.sub("\u2019" if "\u2019" in known and "'" not in known else "'", text)
    marks = "".join(filter(_is_mark, text))
    silent = "".join(mark for mark in marks if mark not in known or lexicon._alphabet.has_bytes)
    for form in (text, text.rstrip(silent), text.strip(silent)):
        if is_sayable(form, lexicon):
            return [form]
    if len(parts := _BREAKS.split(text)) > 1:
        return [spoken for part in parts for spoken in spoken_parts(part, lexicon)]
    bare = "".join(character for character in text if character not in silent)
    for form in (bare, text.strip(marks), unicodedata.normalize("NFKC", bare), _unaccented(bare, lexicon)):
        if is_sayable(form, lexicon):
            return [form]
    if len(parts := _cut(bare, lexicon)) > 1:
        return [spoken for part in parts for spoken in spoken_parts(part, lexicon)]
    return [bare] if bare else []


def is_sayable(word: str, lexicon: Lexicon) -> bool:
    """Bytes can spell anything, but a network emits no digit, symbol or note that way."""
    if lexicon._look_up(word):
        return True
    alphabet = lexicon._alphabet
    others = (each for each in word if unicodedata.category(each)[0] not in "LM")
    is_plain = alphabet.characters.issuperset(others) and not _NOTE.search(word)
    return is_plain and bool(lexicon._scored_spellings(word))


def is_symbolic(part: str) -> bool:
    """Whether its letters do not tell how it is said: it has digits or symbols, or is a note."""
    has_symbols = any(unicodedata.category(each)[0] in "NS" or each in _SPOKEN_MARKS for each in part)
    return has_symbols or bool(_NOTE.fullmatch(part))


def _is_mark(character: str) -> bool:
    """Punctuation, or an invisible character such as a soft hyphen."""
    category = unicodedata.category(character)
    return (category[0] == "P" and character not in _SPOKEN_MARKS) or category == "Cf"


def _unaccented(word: str, lexicon: Lexicon) -> str:
    def plain(character: str) -> str:
        return "".join(each for each in unicodedata.normalize("NFKD", character) if not unicodedata.combining(each))

    is_known = lexicon._alphabet.characters.issuperset
    return "".join(each if is_known(each.lower()) or is_known(each.upper()) else plain(each) for each in word)


def _cut(text: str, lexicon: Lexicon) -> list[str]:
    """Text without spaces as the longest words or pieces that the lexicon lists, and otherwise as characters."""
    units, words = characters(text), []

    def is_listed(word: str) -> bool:
        word = word.strip("".join(filter(_is_mark, word)))
        return word in lexicon._listed or word in lexicon._alphabet.letters

    at = 0
    while at < len(units):
        ends = range(min(at + _LONGEST_LISTED, len(units)), at + 1, -1)
        end = next((end for end in ends if is_listed("".join(units[at:end]))), at + 1)
        words.append("".join(units[at:end]))
        at = end
    return words


class Part(str):
    """Something that is said, or may be, which knows its place among a transcript's parts."""

    place: int


class Written(NamedTuple):
    """A transcript for `TranscriptReader`, and how to put its written words together again."""

    items: list[Any]  # Its words are Parts. One Unspelled stands for a row of those that cannot be spelled.
    words: list[str]  # As written.
    owners: list[int]  # [part] its word. A word of punctuation alone has none.


class WrittenReader:
    def __init__(self, lexicon: Lexicon) -> None:
        self._lexicon = lexicon
        self._parts = cache(lambda word: spoken_parts(word, lexicon))
        self._is_sayable = cache(lambda word: is_sayable(word, lexicon))

    def read(self, transcript: Any) -> Written | None:
        """None where the transcript can be read as it is. Only words outside its sets of alternatives change."""
        if isinstance(transcript, str):
            transcript = split_words(transcript, self._lexicon._scored_spellings)
        if not isinstance(transcript, (list, tuple)):
            return None
        texts = [item for item in transcript if isinstance(item, str)]
        is_alone = len(transcript) == 1
        if all(not self._is_run(word, is_alone) and self._is_sayable(word) for word in set(texts)):
            return None
        written = Written([], [], [])
        unknown: list[Part] = []
        for are_words, group in groupby(transcript, lambda item: isinstance(item, str)):
            if not are_words:
                written.items.extend(group)
                continue
            words = [w for word in group for w in (self._cut(word) if self._is_run(word, is_alone) else [word])]
            for phrase, is_aside in _phrases(words):
                self._add(phrase, is_aside, written, unknown)
        if len(unknown) > _MOST_UNKNOWN * len(written.owners):
            return Written([unknown[0]], [], [])  # For the reader to report.
        if unknown:
            examples = ", ".join(repr(str(part)) for part in list(dict.fromkeys(unknown))[:3])
            warnings.warn(f"words such as {examples} cannot be spelled, so any speech may match them", stacklevel=1)
        return written

    def _cut(self, word: str) -> list[str]:
        return _cut(word, self._lexicon)

    def _is_run(self, word: str, is_alone: bool) -> bool:
        return is_run(word, is_alone) and word not in self._lexicon._listed

    def _add(self, phrase: list[str], is_aside: bool, written: Written, unknown: list[Part]) -> None:
        parts = []
        for word in phrase:
            for part in map(Part, self._parts(word)):
                part.place = len(written.owners)
                written.owners.append(len(written.words))
                parts.append(part)
            written.words.append(word)
        if is_aside and parts and all(map(self._is_sayable, parts)):
            written.items.append(frozenset({tuple(parts), ()}))
            return
        for part in parts:
            if self._is_sayable(part) and not is_aside:
                written.items.append(part)
                continue
            if not (is_aside or is_symbolic(part)):
                unknown.append(part)
            if not written.items or not isinstance(written.items[-1], Unspelled):
                written.items.append(Unspelled())


def _phrases(words: Sequence[str]) -> Iterator[tuple[list[str], bool]]:
    """Each word, or the words of an aside with True. The words of a note become one."""
    at = 0
    while at < len(words):
        opener, end = words[at][:1], at
        if opener in _CLOSERS and len(words[at]) > 1:
            following = range(at, min(at + _LONGEST_NOTE, len(words)))
            end = next((i + 1 for i in following if _CLOSERS[opener] in words[i][i == at :]), at)
        if end == at:
            yield [words[at]], False
        elif opener in _ASIDES:
            yield list(words[at:end]), len(words) > end - at and not words[end - 1][-1].isalnum()
        else:
            yield [written_out(words[at:end])], False
        at = max(end, at + 1)
