"""Word error rates."""

from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from fsa.algorithms.connect import connect
from fsa.algorithms.top_sort import top_sort
from fsa.core.fsa import Fsa


def _after(row: np.ndarray, differs: np.ndarray) -> np.ndarray:
    """[prefix of the reference] the fewest edits once another word is read, given where it `differs` from it."""
    steps = np.arange(len(row))
    row = np.concatenate([row[:1] + 1, np.minimum(row[1:] + 1, row[:-1] + differs)])
    return np.minimum.accumulate(row - steps) + steps  # Deletions, along the whole row at once.


def edit_distance(reference: Sequence[str], hypothesis: Sequence[str]) -> int:
    """The fewest substitutions, insertions and deletions that turn one into the other."""
    wanted, row = np.array(reference, dtype=object), np.arange(len(reference) + 1)
    for word in hypothesis:
        row = _after(row, wanted != word)
    return int(row[-1])


def fewest_errors(lattice: Fsa, reference: Sequence[int]) -> int:
    """The least edit distance between these labels and those of any path of an acyclic automaton."""
    lattice, wanted = top_sort(connect(lattice)), np.array(reference, dtype=np.int64)
    rows = {0: np.arange(len(reference) + 1)}  # Only for the states that have been entered and not yet left.
    for source, arcs in groupby(lattice.arcs_as_tensor()[:, :3].tolist(), key=lambda arc: arc[0]):
        before = rows.pop(source)
        for _, dest, label in arcs:
            row = _after(before, wanted != label) if label > 0 else before
            rows[dest] = np.minimum(rows.get(dest, row), row)
    return int(rows.popitem()[1][-1])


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
