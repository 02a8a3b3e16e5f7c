"""Reading transcripts, with alternatives and wildcards, as the tokens that may stand at each place."""

import itertools
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

from fsa.core.files import split_words
from fsa.words.lexicon import Lexicon, Spelling
from ragged import RaggedTensor

Transcripts = Sequence[Any] | RaggedTensor
Spellings = Mapping[Spelling, float]  # With their log-probabilities.

BETWEEN_WORDS = -1


class Slot(NamedTuple):
    """A place that one of its spellings must fill, unless it is optional."""

    spellings: Spellings
    word: int = BETWEEN_WORDS  # Its position in `Transcript.words`.
    optional: bool = False


class Alternatives(NamedTuple):
    """A place that one of its branches must fill. An empty branch makes it optional."""

    branches: list[list["Place"]]


class Wildcard:
    """A place for any tokens, or none."""


class Unspelled(Wildcard):
    """A place for a written word that nothing spells. It is also the item that asks for one, in alignment."""


Place = Slot | Alternatives | Wildcard


class Transcript(NamedTuple):
    places: list[Place]
    words: list[str]  # As they were written, those of every alternative included.


class UnknownWord(ValueError):
    """Its argument is a word that the lexicon cannot spell."""

    def __str__(self) -> str:
        return f"the word {self.args[0]!r} is not in the lexicon"


class _NoLexicon(TypeError, ValueError):
    """Losses and alignment each have callers that catch one of the two."""


def listed_transcripts(transcripts: Transcripts) -> list[Any]:
    if isinstance(transcripts, str | bytes):
        raise TypeError("transcripts must be a list of transcripts, not one string")
    return transcripts.tolist() if hasattr(transcripts, "tolist") else list(transcripts)


class _Word(NamedTuple):
    spellings: Spellings
    opens: bool = False  # Whether every spelling began with a separator, which was taken off.
    closes: bool = False  # The same at the end.


class TranscriptReader:
    """A transcript is a string of words, or a list of items.

    An item is a token id, a word, `...` for a wildcard, or a set of alternatives: each a token, a string of words
    or a tuple of items. The lexicon's silence is optional at the start and after each word. Its separator follows
    every word, as a network is trained to emit it. With `loose_ends` it is optional before the first word and after
    the last, as a network really emits it, and is no part of a word's slot.

    `check_token(token, where)` raises for an id that the caller cannot use, and `check_spelling(tokens, owner)` for
    the lexicon's.
    """

    def __init__(
        self,
        lexicon: Lexicon | None,
        check_token: Callable[[int, str], None],
        check_spelling: Callable[[Iterable[int], str], None],
        loose_ends: bool = False,
    ) -> None:
        self._lexicon, self._check_token, self._check_spelling = lexicon, check_token, check_spelling
        self._separator = lexicon.separator if lexicon is not None and loose_ends else None
        self._word = cache(self._looked_up)
        pause = []
        if lexicon is not None and lexicon.silence is not None:
            check_spelling([lexicon.silence], "the lexicon's silence")
            pause = [Slot({(lexicon.silence,): -lexicon.silence_cost}, optional=True)]
        self._firm_gap = self._loose_gap = pause
        if self._separator is not None:
            check_spelling([self._separator], "the lexicon's separator")
            separator = Slot({(self._separator,): 0.0})
            self._firm_gap, self._loose_gap = [separator, *pause], [separator._replace(optional=True), *pause]

    def read(self, transcript: Any, name: str) -> Transcript:
        """Errors call the transcript by `name`, except for an UnknownWord."""
        words: list[str] = []
        try:
            items = self._split(transcript) if isinstance(transcript, str) else _items_of(transcript)
            return Transcript([*self._loose_gap, *self._places(items, True, words, name)], words)
        except UnknownWord:
            raise
        except (TypeError, ValueError) as error:
            raise (error if str(error).startswith(name) else type(error)(f"{name}: {error}")) from None

    def _split(self, text: str) -> list[str]:
        return split_words(text, lambda word: self._lexicon is not None and self._lexicon._scored_spellings(word))

    def _items_in(self, choice: Any) -> Sequence[Any]:
        return self._split(choice) if isinstance(choice, str) else choice if isinstance(choice, tuple) else [choice]

    def _may_be_empty(self, item: Any) -> bool:
        if _is_set(item):
            return any(all(map(self._may_be_empty, self._items_in(choice))) for choice in item)
        return item is ... or isinstance(item, Unspelled)

    def _places(self, items: Sequence[Any], may_end: bool, words: list[str], name: str) -> list[Place]:
        """`may_end` says whether the speech may stop after these items. Their words are added to `words`."""
        last_needed = len(items) - 1 if may_end else len(items)
        while 0 <= last_needed < len(items) and self._may_be_empty(items[last_needed]):
            last_needed -= 1
        places: list[Place] = []
        for are_tokens, group in itertools.groupby(enumerate(items), lambda pair: _is_token(pair[1])):
            if are_tokens:
                places.append(self._token_slot(group, name))
                continue
            for i, item in group:
                if item is ... or isinstance(item, Unspelled):
                    places.append(Wildcard() if item is ... else item)
                elif _is_set(item):
                    places.append(self._alternatives(item, i >= last_needed, words, f"{name}[{i}]"))
                else:
                    word, following = self._word(item), items[i + 1] if i + 1 < len(items) else None
                    is_parted = word.closes or (isinstance(following, str) and self._word(following).opens)
                    places.append(Slot(word.spellings, len(words)))
                    places += self._firm_gap if is_parted and i < last_needed else self._loose_gap
                    words.append(item)
        return places

    def _alternatives(self, choices: Iterable[Any], may_end: bool, words: list[str], name: str) -> Alternatives:
        ordered = sorted(choices, key=repr)  # A set's own order differs from one process to the next.
        if not ordered:
            raise ValueError("a set of alternatives is empty")
        return Alternatives([self._places(self._items_in(choice), may_end, words, name) for choice in ordered])

    def _token_slot(self, numbered: Iterable[tuple[int, Any]], name: str) -> Slot:
        positions, items = zip(*numbered)
        try:
            tokens = tuple(map(operator.index, items))
        except TypeError as error:
            raise TypeError(f"the items must be token ids, words, sets of alternatives or `...`, but {error}") from None
        for token, position in dict(zip(reversed(tokens), reversed(positions))).items():
            self._check_token(token, f"{name}[{position}]")
        return Slot({tokens: 0.0})

    def _looked_up(self, word: str) -> _Word:
        if self._lexicon is None:
            raise _NoLexicon(f"the word {word!r} is not a token id, and words need a lexicon")
        if not (spellings := self._lexicon._scored_spellings(word)):
            raise UnknownWord(word)
        self._check_spelling(itertools.chain(*spellings), f"the word {word!r}")
        if self._separator is None:
            return _Word(spellings)
        bare: dict[Spelling, float] = {}
        opens = closes = True
        for tokens, score in spellings.items():
            has_last = len(tokens) > 1 and tokens[-1] == self._separator
            has_first = len(tokens) > 1 + has_last and tokens[0] == self._separator
            inner = tokens[has_first : len(tokens) - has_last]
            bare[inner] = max(score, bare.get(inner, score))
            opens, closes = opens and has_first, closes and has_last
        return _Word(bare, opens, closes)


def _items_of(transcript: Any) -> list[Any]:
    items = transcript.tolist() if hasattr(transcript, "tolist") else transcript
    if isinstance(items, bytes) or _is_set(items) or not isinstance(items, Iterable):
        raise TypeError(f"it must be a string or a list, not {type(items).__name__}")
    return list(items)


def _is_set(item: Any) -> bool:
    return isinstance(item, set | frozenset)


def _is_token(item: Any) -> bool:
    return not (item is ... or isinstance(item, str | set | frozenset | Unspelled))
