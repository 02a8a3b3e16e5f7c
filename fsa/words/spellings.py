"""The spellings of a whole vocabulary, as arrays: a Python call for each word would outlast loading the model."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from fsa.words.lexicon import MAX_SPELLING, Lexicon, Spelling
from fsa.words.tokenizers import SentencePieces

_NO_SYMBOL = -1


class Spellings(NamedTuple):
    """An entry is one way to spell one word. Its symbols are tokens, or else characters, which `pieces` cover."""

    words: np.ndarray  # [entry] its position among the words given
    sizes: np.ndarray  # [entry]
    symbols: np.ndarray  # [entry][symbol] with any separator
    scores: np.ndarray  # [entry] the log-probability of the pronunciation
    pieces: Sequence[tuple[list[int], int]] = ()  # Each token's symbols, and its id.

    @staticmethod
    def listing(entries: Sequence[tuple[int, Spelling, float]]) -> Spellings:
        words, spellings, scores = zip(*entries) if entries else ((), (), ())
        sizes, symbols = (np.fromiter(each, np.int32) for each in (map(len, spellings), chain.from_iterable(spellings)))
        return Spellings(np.array(words, np.int32), sizes, symbols, np.array(scores, np.float32))

    def joined(self, other: Spellings) -> Spellings:
        words, sizes, symbols, scores = map(np.concatenate, zip(self[:4], other[:4]))
        return Spellings(words, sizes, symbols, scores, self.pieces)


def spellings_of(words: Sequence[str], lexicon: Lexicon) -> Spellings:
    """Those that the lexicon lists, or if it lists no words, those by its rule. A word may have none."""
    alphabet = lexicon._alphabet
    if lexicon._listed or alphabet.are_phones:
        found = enumerate(map(lexicon._look_up if lexicon._listed else lexicon._scored_spellings, words))
        return Spellings.listing([(i, ids, score) for i, listed in found for ids, score in listed.items()])
    in_case, is_plain = getattr(str, alphabet.case) if alphabet.case else str, not alphabet.is_turkish
    cased = (in_case(word) if is_plain and word.isascii() else alphabet.forms(word)[0] for word in words)
    forms = [word if form == word else form for word, form in zip(words, cased)]  # Python would keep the copies' room.
    spelled = _by_rule(forms, np.arange(len(words), dtype=np.int32), lexicon)
    rest = {i: alphabet.forms(words[i])[1:] for i in np.setdiff1d(np.arange(len(words)), spelled.words).tolist()}
    while rest := {i: others for i, others in rest.items() if others}:
        more = _by_rule([others.pop(0) for others in rest.values()], np.array(list(rest), np.int32), lexicon)
        spelled, done = spelled.joined(more), set(more.words.tolist())
        rest = {i: others for i, others in rest.items() if i not in done}
    return spelled


def _by_rule(forms: list[str], positions: np.ndarray, lexicon: Lexicon) -> Spellings:
    alphabet = lexicon._alphabet
    may_be_unmarked = alphabet.is_byte_level or (alphabet.has_pieces and not "".join(forms).isascii())
    unmarked = [i for i, form in enumerate(forms) if lexicon._may_be_unmarked(form)] if may_be_unmarked else []
    pieces = []
    if isinstance(tokenizer := lexicon._tokenizer, SentencePieces):
        ids = (lexicon.tokens._sym2id.get(name, lexicon.blank) for name in tokenizer.names)
        table = {code: token for code, token in enumerate(ids) if token in alphabet.texts}
        encoded = tokenizer.model.encode(forms, num_threads=1) if forms else []
        code_of = {token: code for code, token in table.items()}
        encoded += [
            [code_of.get(each, len(tokenizer.names)) for each in alphabet.split(forms[i], False) or ()]
            for i in unmarked
        ]
        sizes, codes = np.fromiter(map(len, encoded), np.int32), np.fromiter(chain.from_iterable(encoded), np.int32)
    else:
        if not alphabet.characters.issuperset("".join(forms)):
            forms = [form if form.isascii() else alphabet.encoded(form) for form in forms]
        if alphabet.has_pieces:
            forms = list(map(alphabet.marked, forms)) + [forms[i] for i in unmarked]
            pieces = [(list(map(ord, text)), token) for text, token in alphabet.letters.items()]
            table = {code: code for codes, _ in pieces for code in codes}
        else:
            table = {ord(text): token for text, token in alphabet.letters.items() if len(text) == 1}
        sizes = np.fromiter(map(len, forms), np.int32)
        codes = np.frombuffer("".join(forms).encode("utf-32-le", "surrogatepass"), "<i4")
    positions = np.concatenate([positions, positions[unmarked]])
    symbols = _looked_up(codes, table)
    is_spelled = (sizes > 0) & (sizes < MAX_SPELLING)
    is_spelled[np.searchsorted(sizes.cumsum(), np.flatnonzero(symbols == _NO_SYMBOL), side="right")] = False
    symbols, sizes = symbols[np.repeat(is_spelled, sizes)], sizes[is_spelled]
    if lexicon.separator is not None:
        symbols, sizes = np.insert(symbols, sizes.cumsum(), lexicon.separator), sizes + 1
    return Spellings(positions[is_spelled], sizes, symbols, np.zeros(len(sizes), np.float32), pieces)


def _looked_up(codes: np.ndarray, table: dict[int, int]) -> np.ndarray:
    symbols = np.full(max(table, default=0) + 2, _NO_SYMBOL, np.int32)
    symbols[list(table)] = list(table.values())
    return symbols.take(codes, mode="clip")
