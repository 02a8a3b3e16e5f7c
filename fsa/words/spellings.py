"""The spellings of a whole vocabulary, as arrays: a Python call for each word would outlast loading the model."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from fsa.words.case import CASES
from fsa.words.lexicon import MAX_SPELLING, Lexicon, Spelling
from fsa.words.tokens import WORD_PIECE_MARK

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
    if lexicon._listed:
        found = enumerate(map(lexicon._look_up, words))
        return Spellings.listing([(i, ids, score) for i, listed in found for ids, score in listed.items()])
    alphabet = lexicon._alphabet
    forms = list(map(CASES[alphabet.case], words))
    spelled = _by_rule(forms, np.arange(len(words), dtype=np.int32), lexicon)
    for other_case in () if alphabet.case else (str.lower, str.upper):
        rest = np.setdiff1d(np.arange(len(words), dtype=np.int32), spelled.words)
        spelled = spelled.joined(_by_rule([other_case(words[i]) for i in rest.tolist()], rest, lexicon))
    return spelled


def _by_rule(forms: list[str], positions: np.ndarray, lexicon: Lexicon) -> Spellings:
    letters, pieces = lexicon._alphabet.letters, []
    if (model := lexicon._model) is not None:
        encoded = model.encode(forms, num_threads=1) if forms else []
        sizes, codes = np.fromiter(map(len, encoded), np.int32), np.fromiter(chain.from_iterable(encoded), np.int32)
        ids = {code: lexicon.tokens._sym2id.get(model.id_to_piece(code), lexicon.blank) for code in range(len(model))}
        table = {code: token for code, token in ids.items() if token != lexicon.blank and code != model.unk_id()}
    else:
        if lexicon._alphabet.has_pieces:
            forms = [WORD_PIECE_MARK + form for form in forms]
            pieces = [(list(map(ord, name)), token) for name, token in letters.items()]
            table = {code: code for codes, _ in pieces for code in codes}
        else:
            table = {ord(name): token for name, token in letters.items() if len(name) == 1}
        sizes = np.fromiter(map(len, forms), np.int32)
        codes = np.frombuffer("".join(forms).encode("utf-32-le", "surrogatepass"), "<i4")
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
