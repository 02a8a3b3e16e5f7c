"""The token sequences that a transcript allows, as the nodes that cuda/fsa/align.h searches."""

from collections.abc import Iterable, Sequence
from itertools import chain, pairwise

import torch
from torch import Tensor

from fsa.words.transcripts import BETWEEN_WORDS, Alternatives, Place, Slot, Unspelled
from ragged.indexes import check_size, count_up, splits_from_sizes


class TranscriptNodes:
    """A batch of transcripts, with a node for each token of each spelling and two for each transcript's ends.

    A wildcard has a node for each token that may be its first. Then comes a *free* node, whose label is one past the
    last class, and which reads whichever class is best at each frame. An unspelled word is one such node alone,
    with the next label, since a long transcript can have hundreds.
    """

    def __init__(self, blank: int, num_classes: int) -> None:
        self.blank, self.num_classes, self.has_wildcards = blank, num_classes, False
        self.labels = [blank]  # [node]; node 0 belongs to no transcript, and stands for the blank in a path.
        self.words = [BETWEEN_WORDS]  # [node]
        self.splits = [1]  # [transcript + 1]
        self.longest_steps: list[int] = []  # [transcript] the most nodes that one frame can advance
        # A junction is a node that follows others than the one before it, or that has a score for entering it.
        self._junctions: dict[int, list[int]] = {}  # The nodes that each follows.
        self.entry_scores: dict[int, float] = {}

    def add(self, places: Iterable[Place]) -> None:
        self.longest_steps.append(1)
        start = len(self.labels)
        self.labels.append(self.blank)
        self.words.append(BETWEEN_WORDS)
        self.splits.append(self._append([self.blank], 0.0, BETWEEN_WORDS, self._followed(places, [start])) + 1)

    def _followed(self, places: Iterable[Place], ends: list[int]) -> list[int]:
        """Add places that follow the nodes `ends`, which ascend. Returns the nodes on which they can end."""
        for place in places:
            if isinstance(place, Slot):
                lasts = [self._append(tokens, score, place.word, ends) for tokens, score in place.spellings.items()]
                ends = ends + lasts if place.optional else lasts
            elif isinstance(place, Alternatives):
                ends = sorted({end for branch in place.branches for end in self._followed(branch, ends)})
            elif isinstance(place, Unspelled):
                ends, self.has_wildcards = [*ends, self._append([self.num_classes + 1], 0.0, BETWEEN_WORDS, ends)], True
            elif tokens := [token for token in range(self.num_classes) if token != self.blank]:
                firsts = [self._append([token], 0.0, BETWEEN_WORDS, ends) for token in tokens]
                ends = [*ends, *firsts, self._append([self.num_classes], 0.0, BETWEEN_WORDS, firsts)]
                self.has_wildcards = True
        return ends

    def first_of_wildcard(self, free_nodes: Tensor, tokens: Tensor) -> Tensor:
        """The node that has each token in the wildcard of each free node, or 0 for the blank."""
        return (free_nodes - self.num_classes + tokens + (tokens < self.blank)) * (tokens != self.blank)

    def _append(self, tokens: Sequence[int], score: float, word: int, sources: list[int]) -> int:
        """Add a chain of nodes that follows `sources`, which ascend. Returns its last."""
        first = len(self.labels)
        if sources[0] != first - 1 or score:
            self._junctions[first], self.entry_scores[first] = sources, score
            self.longest_steps[-1] = max(self.longest_steps[-1], first - sources[0])
        self.labels += tokens
        self.words += [word] * len(tokens)
        return len(self.labels) - 1

    def tensors(self, device: torch.device) -> dict[str, Tensor]:
        """The fields of the kernel's struct of the same name."""

        def ints(values: Iterable[int]) -> Tensor:
            return torch.tensor(list(values), dtype=torch.int32, device=device)

        num_nodes = check_size(len(self.labels) + 1, "tokens") - 1
        junctions, sizes = ints(self._junctions), ints(map(len, self._junctions.values()))
        source_splits, total = splits_from_sizes(sizes, "arcs")
        sources = ints(chain.from_iterable(self._junctions.values()))
        followers = junctions.repeat_interleave(sizes, output_size=total)
        reach = (count_up(num_nodes, device) + 2).scatter_reduce(0, sources.long(), followers + 1, "amax")
        return {
            "splits": ints(self.splits),
            "labels": ints(self.labels),
            "reach": reach.cummax(0).values,
            "junctions_before": torch.searchsorted(junctions, count_up(num_nodes + 1, device), out_int32=True),
            "junctions": junctions,
            "entry_scores": torch.tensor(list(self.entry_scores.values()), dtype=torch.float64, device=device),
            "source_splits": source_splits,
            "sources": sources,
        }


def fewest_frames(places: Iterable[Place]) -> int:
    """A frame for each token, and one for a blank between equal neighbours."""
    return min(_endings(places, {-1: 0}).values())


def _endings(places: Iterable[Place], before: dict[int, int]) -> dict[int, int]:
    """The last token so far -> the fewest frames that end with it. A wildcard saves none."""
    for place in places:
        if isinstance(place, Slot):
            found = list(before.items()) if place.optional else []
            for tokens in place.spellings:
                frames = min(frames + (last == tokens[0]) for last, frames in before.items())
                found.append((tokens[-1], frames + len(tokens) + sum(a == b for a, b in pairwise(tokens))))
        elif isinstance(place, Alternatives):
            found = [ending for branch in place.branches for ending in _endings(branch, before).items()]
        else:
            continue
        before = dict(sorted(found, reverse=True))
    return before
