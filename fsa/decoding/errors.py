"""Word error rates."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np


def edit_distance(reference: Sequence[str], hypothesis: Sequence[str]) -> int:
    """The fewest substitutions, insertions and deletions that turn one into the other."""
    guesses, steps = np.array(hypothesis, dtype=object), np.arange(len(hypothesis) + 1)
    row = steps
    for word in reference:
        row = np.concatenate([row[:1] + 1, np.minimum(row[1:] + 1, row[:-1] + (guesses != word))])
        row = np.minimum.accumulate(row - steps) + steps  # Insertions, along the whole row at once.
    return int(row[-1])


class WordErrors(NamedTuple):
    errors: int
    words: int

    @staticmethod
    def of(pairs: Iterable[tuple[Sequence[str], Sequence[str]]]) -> "WordErrors":
        """Over pairs of a reference and a hypothesis."""
        counts = [(edit_distance(reference, hypothesis), len(reference)) for reference, hypothesis in pairs]
        return WordErrors(sum(errors for errors, _ in counts), sum(words for _, words in counts))

    def __str__(self) -> str:
        rate = f"{100 * self.errors / self.words:.2f}%" if self.words else "undefined"
        return f"WER {rate} ({self.errors} errors in {self.words} words)"
