"""Building an acceptor of words, an arc at a time."""

import math
from collections.abc import Sequence

import torch

from fsa.core.columns import from_columns
from fsa.core.fsa import Fsa
from fsa.core.symbols import SymbolTable

MOST_ARCS = 3_000_000  # Nested rules can multiply without bound.


class WordArcs:
    """Sentences lead from the state START to END, which no arc leaves."""

    START, END = 0, -1

    def __init__(self, num_states: int = 1) -> None:
        self._num_states = num_states
        self._ids: dict[str | None, int] = {None: 0, "<eps>": 0}
        self._arcs: list[tuple[int, int, int]] = []
        self._scores: list[float] = []

    def new_state(self) -> int:
        self._num_states += 1
        return self._num_states - 1

    def add(self, source: int, dest: int, word: str | None, score: float) -> None:
        if len(self._arcs) == MOST_ARCS:
            raise ValueError(f"the grammar expands to over {MOST_ARCS:,} arcs")
        if score > -math.inf:
            self._arcs.append((source, dest, self._ids.setdefault(word, len(self._ids) - 1)))
            self._scores.append(score)

    def add_chain(self, source: int, dest: int, words: Sequence[str], score: float) -> None:
        for word in words[:-1]:
            self.add(source, following := self.new_state(), word, score)
            source, score = following, 0.0
        self.add(source, dest, words[-1] if words else None, score)

    def to_fsa(self) -> Fsa:
        """An epsilon to END becomes a final arc. A word to END leads to a state that has only one."""
        last, final = self._num_states, self._num_states + 1
        arcs = torch.tensor([*self._arcs, (last, self.END, 0)], dtype=torch.int32, device="cpu")
        sources, dests, labels = arcs.unbind(1)
        is_final = (dests == self.END) & (labels == 0)
        dests = dests.masked_fill(dests == self.END, last).masked_fill(is_final, final)
        scores = torch.tensor([*self._scores, 0.0], dtype=torch.float32, device="cpu")
        acceptor = from_columns(final + 1, sources, dests, labels.masked_fill(is_final, -1), {"scores": scores})
        acceptor.labels_sym = SymbolTable({label: word for word, label in self._ids.items() if word and label})
        return acceptor
