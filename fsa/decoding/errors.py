"""Word error rates."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from fsa.algorithms.connect import connect
from fsa.algorithms.top_sort import top_sort
from fsa.core.fsa import Fsa


def edit_distance(reference: Sequence[str], hypothesis: Sequence[str]) -> int:
    """The fewest substitutions, insertions and deletions that turn one into the other."""
    return _fewest_edits(reference, [(i, i + 1, word) for i, word in enumerate(hypothesis)])


def fewest_errors(lattice: Fsa, reference: Sequence[int]) -> int:
    """The least edit distance between these labels and those of any path of an acyclic automaton."""
    arcs = top_sort(connect(lattice)).arcs_as_tensor()[:, :3].tolist()
    return _fewest_edits(reference, [(source, dest, label if label > 0 else None) for source, dest, label in arcs])


def _fewest_edits(reference: Sequence[Hashable], arcs: Iterable[tuple[int, int, Hashable]]) -> int:
    """Over the paths of top-sorted arcs (source, dest, word or None), in O(arcs x reference).

    A state's row has, for each prefix of the reference, the fewest edits less its length. Deletions are then a
    running minimum, and the arcs that leave a state differ only at the few places where their words match.
    """
    listed = defaultdict(list)
    for i, word in enumerate(reference):
        listed[word].append(i)
    places = {word: np.array(indexes) for word, indexes in listed.items()}
    rows = {0: np.zeros(len(reference) + 1, dtype=np.int32)}  # Only for the states entered and not yet left.
    for source, leaving in groupby(arcs, key=lambda arc: arc[0]):
        before = np.minimum.accumulate(rows.pop(source))
        mistaken = np.concatenate([before[:1] + 1, np.minimum(before[1:] + 1, before[:-1])])
        for _, dest, word in leaving:
            arriving = before if word is None else mistaken
            row = rows[dest] = np.minimum(rows.get(dest, arriving), arriving)
            if (at := places.get(word)) is not None:
                row[at + 1] = np.minimum(row[at + 1], before[at] - 1)
    return int(rows.popitem()[1].min()) + len(reference)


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
