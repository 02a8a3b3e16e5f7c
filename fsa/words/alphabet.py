"""The part that each of a network's tokens plays in writing words."""

import re
import unicodedata
from collections.abc import Collection
from functools import cached_property

from fsa.core.symbols import SymbolTable
from fsa.words.blank import default_blank
from fsa.words.case import case_of, composed, is_turkish, recased, sharp_s_forms
from fsa.words.scripts import SYLLABLE, UNSPACED
from fsa.words.token_texts import (
    FALLBACK_BYTE,
    PARTIAL_BYTE,
    WORD_ENDS,
    WORD_PIECE_MARK,
    as_bytes,
    is_byte_level,
    token_texts,
)
from fsa.words.tokens import DISAMBIGUATION_MARK, token_id

_MAX_TOKENS = 1 << 30  # A graph numbers a piece for each token after its words, in 32 bits.


class Alphabet:
    """Tokens sorted by their roles.

    `texts` has what each writes, if anything: a character, a word piece or a phone. `letters` leads back from a text
    to its token, for those that words are spelled in.
    """

    def __init__(self, tokens: SymbolTable, blank: int | str | None, silence: int | str | None) -> None:
        names = {index: str(name) for name, index in tokens._sym2id.items()}
        if outside := [index for index in (*names, *tokens._id2sym) if not 0 <= index < _MAX_TOKENS]:
            raise ValueError(f"a token has the id {outside[0]}, but a network's classes are from 0 to below 2^30")
        blank, self.guesses_blank = default_blank(names) if blank is None else (blank, False)
        self.blank = token_id(tokens, blank, "the blank", may_follow=True)
        self.silence = None if silence is None else token_id(tokens, silence, "the silence")
        if self.silence == self.blank:
            raise ValueError("the silence cannot be the blank, which is always allowed between words")
        texts = token_texts(names, self.blank)
        names.pop(self.blank, None)
        # Fallback bytes hold all of ASCII, which says nothing of the case or the punctuation that the network learned.
        usual = {i for i, text in texts.items() if PARTIAL_BYTE.match(text) or not FALLBACK_BYTE.fullmatch(names[i])}
        self.has_pieces = any(texts[i].startswith(WORD_PIECE_MARK) for i in usual)
        ids = {} if self.has_pieces else {name: index for index, name in names.items()}
        word_end = next((ids[name] for name in WORD_ENDS if name in ids), None)
        self.separator = None if word_end == self.silence else word_end
        self.texts = {i: text for i, text in texts.items() if i not in (word_end, self.silence)}
        self.letters = {text: i for i, text in self.texts.items() if i in usual}
        # Classes of the network that write nothing. Marks such as #0 are in the table only for graphs' sake.
        unwritten = names.keys() - self.texts.keys() - {word_end, self.silence}
        self.specials = sorted(i for i in unwritten if not DISAMBIGUATION_MARK.fullmatch(names[i]))
        self.case, self.is_turkish = case_of("".join(self.letters)), is_turkish(self.letters)
        self.letters = {text: i for i, text in self.texts.items() if text.isalpha()} | self.letters
        self.characters = set("".join(self.letters))
        self.are_phones = word_end is None and not self.has_pieces and _look_like_phones(self.letters)
        self.is_byte_level = self.has_pieces and is_byte_level([names[i] for i in self.letters.values()])
        self._parts_words = word_end is not None

    @cached_property
    def has_bytes(self) -> bool:
        return any(map(PARTIAL_BYTE.match, self.characters))

    @property
    def may_be_unspaced(self) -> bool:
        return self.has_bytes or any(map(UNSPACED.match, self.characters))

    @cached_property
    def standalone(self) -> set[int]:
        """Tokens that begin a word with no mark: phones, and Chinese characters where nothing else parts them."""
        if self.are_phones:
            return set(self.texts)
        if self._parts_words or any(text[0] == WORD_PIECE_MARK and UNSPACED.match(text, 1) for text in self.letters):
            return set()
        return {token for token, text in self.texts.items() if SYLLABLE.match(text)}

    def forms(self, word: str) -> list[str]:
        """The word in each case that is worth trying, the best first."""
        if word.isascii() and not self.is_turkish:
            return [getattr(word, self.case)()] if self.case else [word, word.lower(), word.upper()]
        cases = [self.case] if self.case else [None, "lower", "upper"]
        forms = [recased(word, case, turkish) for turkish in (self.is_turkish, False) for case in cases]
        return list(dict.fromkeys([*forms, *(other for form in forms for other in sharp_s_forms(form))]))

    def encoded(self, form: str) -> str:
        """Composed text in the characters that the tokens have, which may be parts of its own, or their bytes."""
        if self.characters.issuperset(form):
            return form
        for parts, whole in self._wholes:
            form = form.replace(parts, whole)
        return "".join(each if each in self.characters else self._in_parts(each) for each in form)

    @cached_property
    def _wholes(self) -> list[tuple[str, str]]:
        """Characters that composing takes apart, such as Hindi's letters with a dot below."""
        return [(composed(each), each) for each in sorted(self.characters) if composed(each) != each]

    def _in_parts(self, character: str) -> str:
        base, *marks = list(unicodedata.normalize("NFD", character))
        partly = (composed(base + "".join(marks[:i] + marks[i + 1 :])) + mark for i, mark in enumerate(marks))
        forms = [*(form for form in partly if composed(form) == character), base + "".join(marks)]
        found = next(filter(self.characters.issuperset, forms), None)
        return found or (as_bytes(character) if self.has_bytes else character)

    def marked(self, text: str) -> str:
        """A word as the texts of its pieces. BERT's tokenizers make an apostrophe a word, with another after it."""
        if "'" in text and "'" not in self.letters and WORD_PIECE_MARK + "'" in self.letters:
            return "".join(WORD_PIECE_MARK + part for part in re.split("(')", text) if part)
        return WORD_PIECE_MARK + text

    def split(self, form: str, marked: bool = True) -> tuple[int, ...] | None:
        """One token to a character, or else the fewest word pieces, of which the first is `marked`."""
        text = self.encoded(form)
        if self.are_phones and text in self.letters:
            return (self.letters[text],)
        if not self.has_pieces:
            return tuple(map(self.letters.__getitem__, text)) if all(map(self.letters.__contains__, text)) else None
        text = self.marked(text) if marked else text
        fewest: dict[int, tuple[int, ...]] = {len(text): ()}  # [characters left out at the start]
        for begin in reversed(range(len(text))):  # Of equally few, the first piece is the longest, as BERT has it.
            ways = [
                (self.letters[text[begin:at]], *ids) for at, ids in fewest.items() if text[begin:at] in self.letters
            ]
            if ways:
                fewest[begin] = min(ways, key=len)
        return fewest.get(0)


def _look_like_phones(letters: Collection[str]) -> bool:
    """Phones, syllables and whole words often have several letters, and joined they could not be told apart."""
    sizes = [sum(unicodedata.category(each)[0] != "M" for each in text) for text in letters]
    return 5 * sum(size > 1 for size in sizes) >= max(len(sizes), 1)
