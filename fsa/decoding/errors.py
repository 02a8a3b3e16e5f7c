"""Word and character error rates."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import count, groupby
from typing import NamedTuple

import numpy as np

from fsa.algorithms.connect import connect
from fsa.algorithms.top_sort import top_sort
from fsa.core.files import split_fields
from fsa.core.fsa import Fsa
from fsa.words.case import composed, folded, is_turkish
from fsa.words.scripts import is_run, is_unspaced


def edit_distance(reference: Sequence[str], hypothesis: Sequence[str]) -> int:
    """The fewest substitutions, insertions and deletions that turn one into the other."""
    return _fewest_edits(reference, [(i, i + 1, word) for i, word in enumerate(hypothesis)])


def fewest_errors(lattice: Fsa, reference: Sequence[str], words: Mapping[int, str], unit: str = "word") -> int:
    """The least edit distance between the reference and the `words` of any path of an acyclic automaton."""
    rows = top_sort(connect(lattice)).arcs_as_tensor()[:, :3].tolist()
    arcs = [(source, dest, words.get(label)) for source, dest, label in rows]
    return _fewest_edits(reference, arcs) if unit == "word" else _fewest_edits("".join(reference), _spelled_out(arcs))


def _spelled_out(arcs: Iterable[tuple[int, int, str | None]]) -> Iterator[tuple[int, int, str | None]]:
    """An arc for each character. The states within words are numbered below 0."""
    fresh = count(-1, -1)
    for source, leaving in groupby(arcs, key=lambda arc: arc[0]):
        later: list[tuple[int, int, str | None]] = []
        for _, dest, word in leaving:
            letters: list[str | None] = [*word] if word else [None]
            states = [source, *(next(fresh) for _ in letters[1:]), dest]
            first, *rest = zip(states, states[1:], letters)
            later += rest
            yield first
        yield from later


def reference_words(reference: object, name: str) -> list[str]:
    """From a sentence or its words."""
    if isinstance(reference, str):
        return split_fields(reference)
    words = list(reference) if isinstance(reference, Iterable) else None
    if words is None or not all(isinstance(word, str) for word in words):
        raise TypeError(f"{name} must be a sentence or a list of its words, not {reference!r:.40}")
    return words


def comparable(words: Iterable[str], case_sensitive: bool) -> Callable[[str], str]:
    """What gives each of these words the form in which it is compared."""
    turkish = not case_sensitive and is_turkish(set(words))
    return composed if case_sensitive else lambda word: folded(word, turkish)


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


Pairs = Iterable[tuple[Sequence[str], Sequence[str]]]


def _parted(words: Sequence[str]) -> list[str]:
    """A reference may have no-break or ideographic spaces between its words."""
    return " ".join(words).split()


class WordErrors(NamedTuple):
    errors: int
    words: int
    unit: str = "word"

    @staticmethod
    def of(pairs: Pairs, case_sensitive: bool = False, unit: str = "word") -> "WordErrors":
        """Over pairs of a reference and a hypothesis. With the `unit` "character", spaces do not count."""
        pairs = [(_parted(reference), _parted(hypothesis)) for reference, hypothesis in pairs]
        form = comparable((word for pair in pairs for words in pair for word in words), case_sensitive)
        units: Callable[[Iterable[str]], Sequence[str]] = list if unit == "word" else "".join
        compared = [(units(map(form, reference)), units(map(form, hypothesis))) for reference, hypothesis in pairs]
        return WordErrors(sum(edit_distance(*pair) for pair in compared), sum(len(each) for each, _ in compared), unit)

    def __str__(self) -> str:
        rate = f"{100 * self.errors / self.words:.2f}%" if self.words else "undefined"
        return f"{self.unit[0].upper()}ER {rate} ({self.errors} errors in {self.words} {self.unit}s)"


def error_rates(pairs: Pairs, case_sensitive: bool = False, with_characters: bool = False) -> list[WordErrors]:
    """Scripts without spaces get a rate of characters, and one of words only if the references are cut into words."""
    pairs = list(pairs)
    references = [_parted(reference) for reference, _ in pairs]
    has_no_spaces = is_unspaced([word for words in references for word in words])
    is_uncut = 2 * sum(any(is_run(word, len(words) == 1) for word in words) for words in references) > len(references)
    units = ["word"] * (not is_uncut) + ["character"] * (with_characters or has_no_spaces or is_uncut)
    return [WordErrors.of(pairs, case_sensitive, unit) for unit in units]


def unit_of(references: Sequence[Sequence[str]]) -> str:
    """That of the error rate that matters most for their script."""
    return error_rates((words, []) for words in references)[-1].unit


def size_of(references: Sequence[Sequence[str]], unit: str) -> int:
    return WordErrors.of(((words, []) for words in references), unit=unit).words
