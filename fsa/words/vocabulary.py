"""What a decoder's labels mean: tokens on the way in, and on the way out words and the parts of spelled ones."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from fsa.core.symbols import SymbolTable
from fsa.words.case import is_turkish, recased
from fsa.words.scripts import UNSPACED, characters, is_run
from fsa.words.token_texts import PARTIAL_BYTE, as_word, token_texts
from fsa.words.tokens import DISAMBIGUATION_MARK
from ragged.indexes import MAX_ELEMENTS

UNKNOWN_COST, UNKNOWN_TOKEN_COST = 3.0, 2.5
NO_WORD = -2  # The `unknown_word` of a closed vocabulary.
_BETWEEN = "\n"  # Words are turned into text all at once.


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """Words have ids from 1. An open vocabulary also spells the words that it lacks.

    A spelled word is put out as `first_piece + token` for each of its tokens, and then `unknown_word`.
    """

    listing: SymbolTable | list[str]  # The table of `words`, or a list of those from 1 on.
    tokens: SymbolTable
    blank: int  # Or -1, where every class is a token.
    silent_tokens: Sequence[int]  # Those besides the blank that are no part of a word.
    marks_word_ends: bool = True  # If not, a word's id may be put out at any of its frames.
    unknown_word: int = NO_WORD
    first_piece: int = MAX_ELEMENTS
    unknown_costs: tuple[float, float] = (0.0, 0.0)  # Of spelling a word, and each of its tokens.
    case: str | None = None  # That of the words, which spelled ones take too.
    guesses_blank: bool = False  # If so, a network's output may overrule it.

    @property
    def is_open(self) -> bool:
        return self.unknown_word != NO_WORD

    def numbering(self, words: Sequence[str], is_open: bool) -> Vocabulary:
        """The same tokens, with these words."""
        unknown_word, first_piece = (len(words) + 1, len(words) + 2) if is_open else (NO_WORD, MAX_ELEMENTS)
        return replace(self, listing=list(words), unknown_word=unknown_word, first_piece=first_piece)

    @cached_property
    def words(self) -> SymbolTable:
        """Put off, since it takes 100 bytes for each word, and best paths do without."""
        if isinstance(self.listing, SymbolTable):
            return self.listing
        return SymbolTable(dict(enumerate(self.listing, 1)) | self._spelling_names)

    @cached_property
    def _spelling_names(self) -> dict[int, str]:
        """For the labels after those of a list of words."""
        pieces = {self.first_piece + token: f"<piece:{name}>" for token, name in self.tokens._id2sym.items()}
        names, taken = {self.unknown_word: "<unk>", **pieces}, {word for word in self.listing if word[:1] == "<"}
        for label in names:
            while names[label] in taken:
                names[label] += "'"
        return names if self.is_open else {}

    def known_words(self) -> list[str]:
        """What `numbering` was given."""
        if isinstance(self.listing, list):
            return list(self.listing)
        table = self.words
        end = self.unknown_word if self.is_open else len(table)
        words: list[Any] = [table._id2sym.get(label) for label in range(1, min(end, len(table) + 1))]
        if not all(isinstance(word, str) and table._sym2id.get(word) == i for i, word in enumerate(words, 1)):
            raise ValueError(
                f"the graph is damaged: its aux_labels_sym must name each id from 1 to {end - 1} differently"
            )
        return words

    def names(self, labels: Sequence[int]) -> list[str]:
        try:
            if isinstance(words := self.listing, list):
                count = len(words)
                return [words[i - 1] if 0 < i <= count else self._spelling_names[i] for i in labels]
            return list(map(str, map(self.words._id2sym.__getitem__, labels)))
        except KeyError as error:
            raise ValueError(f"the graph has the word id {error}, which its aux_labels_sym lacks") from None

    def id_of(self, word: str) -> int | None:
        label = self.words._sym2id.get(word, 0)
        return label if 0 < label < self.first_piece and label != self.unknown_word else None

    def token_names(self, tokens: Sequence[int]) -> list[str]:
        """A token that has no name goes by its id."""
        return list(map(str, map(self.tokens._id2sym.get, tokens, tokens)))

    @cached_property
    def num_classes(self) -> int:
        """How many of a network's classes have a name or are the blank. Marks such as #0 are no classes."""
        names = self.tokens._id2sym
        return 1 + max(self.blank, *(token for token in names if not DISAMBIGUATION_MARK.fullmatch(str(names[token]))))

    @cached_property
    def texts(self) -> dict[int, str]:
        """What each token writes, as `token_texts` has it."""
        return token_texts({token: str(name) for token, name in self.tokens._id2sym.items()}, self.blank)

    @cached_property
    def _is_turkish(self) -> bool:
        return is_turkish(self.texts.values())

    @cached_property
    def has_unspaced_script(self) -> bool:
        return bool(UNSPACED.search(text := "".join(self.texts.values())) or PARTIAL_BYTE.search(text))

    def spelled(self, tokens: Sequence[int], starts: Iterable[int], ends: Iterable[int]) -> list[str]:
        """The word that each slice of the tokens makes. A lone word-piece mark makes the empty string."""
        texts = list(map(self.texts.get, tokens, self.token_names(tokens)))
        words = list(map("".join, map(texts.__getitem__, map(slice, starts, ends))))
        together = recased(as_word(_BETWEEN.join(words)), self.case, self._is_turkish).split(_BETWEEN)
        return together if len(together) == len(words) else [recased(as_word(word), self.case) for word in words]

    def cut(self, words: Sequence[str]) -> list[list[str]]:
        """Each word, or its characters if it is a run of text that no language model has parted."""
        may_cut = self.unknown_word == 1 and self.has_unspaced_script
        return [characters(word) if may_cut and is_run(word, len(words) == 1) else [word] for word in words]

    def read(self, labels: Iterable[int], pieces: list[int]) -> list[str]:
        """The words of some labels. `pieces` holds the tokens of an unfinished word, before and after."""
        words: list[str] = []
        for label in labels:
            if label >= self.first_piece:
                pieces.append(label - self.first_piece)
            elif label > 0:
                words += self.spelled(pieces, [0], [len(pieces)]) if label == self.unknown_word else self.names([label])
                pieces.clear()
        return list(filter(None, words))

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_word_case" in state:  # Version 1.
            state["case"] = state.pop("_word_case") or None
        self.__dict__.update({"listing": state.get("words"), **state})
