"""Boosted phrases as the automata of cuda/words/boosts.h, which a search walks beside a lexicon's tree."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any

import torch

from fsa.decoding.boost import Phrase
from fsa.words.lexicon import Lexicon
from fsa.words.vocabulary import Vocabulary

_START, _OUTSIDE = 0, 1
_END_OF_SPELLED = ~0
_INTS, _FLOATS = ("starts", "splits", "symbols", "dests", "fallbacks"), ("loans", "bonuses")
NO_BOOSTS: dict[str, Any] = dict.fromkeys(_INTS + _FLOATS)


class PhraseAutomaton:
    """A path is lent an even share of a bonus for each word of its phrase, and within that for each token."""

    def __init__(
        self, bonuses: dict[Phrase, float], vocabulary: Vocabulary, lexicon: Lexicon, most_lent: float
    ) -> None:
        self._vocabulary, self._lexicon = vocabulary, lexicon
        self.edges: list[dict[int, int]] = [{}, {}]  # [state] symbol -> state
        self.loans, self.bonuses = [0.0, 0.0], [0.0, 0.0]
        self._depths = [0, 0]  # [state] the words that have ended
        self._named: dict[tuple[int, Any], int] = {}  # (the state before a word, the word or its first part) -> state
        for phrase, bonus in bonuses.items():
            state, share = _START, min(max(bonus, 0), most_lent) / len(phrase)
            for i, word in enumerate(phrase):
                state = self._add_word(state, word, share * i, share)
                self._lend(state, share * (i + 1) * (i + 1 < len(phrase)))
            self.bonuses[state] += bonus
        self.fallbacks = self._linked()

    def _state(self, before: int, name: Any, depth: int) -> int:
        state = self._named.setdefault((before, name), len(self.edges))
        if state == len(self.edges):
            self.edges.append({})
            self.loans.append(0.0)
            self.bonuses.append(0.0)
            self._depths.append(depth)
        return state

    def _lend(self, state: int, loan: float) -> None:
        self.loans[state] = max(self.loans[state], loan)

    def _add_word(self, before: int, word: str, lent: float, share: float) -> int:
        depth, label = self._depths[before], self._vocabulary.id_of(word)
        end = self._state(before, (word,), depth + 1)
        for name, steps in self._readings(word):
            states = {0: before}  # [how much of the name has been read]
            for begin, token, stop in steps:
                if begin in states:
                    edges = self.edges[states[begin]]
                    if token not in edges:
                        edges[token] = self._state(before, ("part", name[:stop]), depth)
                    states[stop] = edges[token]
                    self._lend(states[stop], lent + share * stop / len(name))
            for symbol in (~(label or 0), _END_OF_SPELLED) if len(name) in states else ():
                self.edges[states[len(name)]].setdefault(symbol, end)
        return end

    def _readings(self, word: str) -> Iterator[tuple[Sequence[Any], list[tuple[int, int, int]]]]:
        """A sequence, and the tokens that read its slices. Word pieces may cut a word's text in any way."""
        alphabet, silent = self._lexicon._alphabet, self._vocabulary.silent_tokens
        for spelling in self._lexicon._scored_spellings(word):
            tokens = tuple(token for token in spelling if token not in silent)
            if alphabet.has_pieces and all(alphabet.texts.get(token) in alphabet.letters for token in tokens):
                text = "".join(map(alphabet.texts.__getitem__, tokens))
                slices = ((begin, stop) for begin in range(len(text)) for stop in range(begin + 1, len(text) + 1))
                yield text, [(i, alphabet.letters[text[i:j]], j) for i, j in slices if text[i:j] in alphabet.letters]
            else:
                yield tokens, [(i, token, i + 1) for i, token in enumerate(tokens)]

    def _linked(self) -> list[int]:
        """[state] its longest suffix, whose bonus and loan it takes over. A suffix has fewer words."""
        fallbacks = {_START: _OUTSIDE, _OUTSIDE: _OUTSIDE}
        # Within a depth a state is made after some state that leads to it.
        for state in sorted(range(len(self.edges)), key=self._depths.__getitem__):
            for symbol, dest in self.edges[state].items():
                if dest in fallbacks:
                    continue
                suffix = fallbacks[state]
                while suffix != _OUTSIDE and symbol not in self.edges[suffix]:
                    suffix = fallbacks[suffix]
                fallbacks[dest] = shorter = self.edges[suffix].get(symbol, _START if symbol < 0 else _OUTSIDE)
                self.bonuses[dest] += self.bonuses[shorter]
                self._lend(dest, self.loans[shorter])
        return [fallbacks.get(state, _OUTSIDE) for state in range(len(self.edges))]


def boosts_argument(automata: Sequence[PhraseAutomaton], device: torch.device) -> dict[str, Any]:
    """The kernels' `Boosts`: one automaton for each utterance, or one for all. One that is repeated is kept once."""
    distinct = list(dict.fromkeys(automata))
    starts = dict(zip(distinct, accumulate((len(each.edges) for each in distinct), initial=0)))
    rows = [(starts[each], sorted(edges.items())) for each in distinct for edges in each.edges]
    columns: dict[str, list[Any]] = {
        "starts": list(map(starts.get, automata)),
        "splits": list(accumulate((len(edges) for _, edges in rows), initial=0)),
        "symbols": [symbol for _, edges in rows for symbol, _ in edges],
        "dests": [start + dest for start, edges in rows for _, dest in edges],
        "fallbacks": [starts[each] + state for each in distinct for state in each.fallbacks],
        "loans": [loan for each in distinct for loan in each.loans],
        "bonuses": [bonus for each in distinct for bonus in each.bonuses],
    }
    return {
        name: torch.tensor(column, dtype=torch.int32 if name in _INTS else torch.float32, device="cpu").to(
            device, non_blocking=True
        )
        for name, column in columns.items()
    }
