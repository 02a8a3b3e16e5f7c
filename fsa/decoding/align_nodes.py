"""The token sequences that a transcript allows, as the nodes that cuda/fsa/align.h searches."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from fsa.graphs.lexicon import Lexicon, Spelling
from ragged.indexes import check_size, count_up, splits_from_sizes

NO_WORD = -1


class Slot(NamedTuple):
    """A place in a transcript, which one of its spellings must fill unless it is optional."""

    spellings: Mapping[Spelling, float]  # With their log-probabilities.
    word: int = NO_WORD  # Its position in the transcript.
    optional: bool = False


class SpelledWord(NamedTuple):
    """A word's spellings with no separator at either end, and whether they all had one there."""

    spellings: Mapping[Spelling, float]
    opens: bool
    closes: bool

    @staticmethod
    def of(word: str, lexicon: Lexicon) -> "SpelledWord":
        bare: dict[Spelling, float] = {}
        opens = closes = True
        for ids, score in lexicon._scored_spellings(word).items():
            has_last = len(ids) > 1 and ids[-1] == lexicon.separator
            has_first = len(ids) > 1 + has_last and ids[0] == lexicon.separator
            inner = ids[has_first : len(ids) - has_last]
            bare[inner] = max(score, bare.get(inner, score))
            opens, closes = opens and has_first, closes and has_last
        return SpelledWord(bare, opens, closes)


def word_slots(words: Sequence[SpelledWord], lexicon: Lexicon) -> list[Slot]:
    """Before, between and after the words come a separator, which may be optional, and an optional silence."""
    pause = [] if lexicon.silence is None else [Slot({(lexicon.silence,): -lexicon.silence_cost}, optional=True)]
    firm = loose = pause
    if lexicon.separator is not None:
        firm, loose = ([Slot({(lexicon.separator,): 0.0}, optional=optional), *pause] for optional in (False, True))
    slots = list(loose)
    for i, word in enumerate(words):
        slots.append(Slot(word.spellings, i))
        slots += firm if i + 1 < len(words) and (word.closes or words[i + 1].opens) else loose
    return slots


class TranscriptNodes:
    """A batch of transcripts, with a node for each token of each spelling and two for each transcript's ends."""

    def __init__(self, blank: int) -> None:
        self.blank = blank
        self.labels = [blank]  # [node]; node 0 belongs to no transcript, and stands for the blank in a path.
        self.words = [NO_WORD]  # [node]
        self.splits = [1]  # [transcript + 1]
        self.longest_steps: list[int] = []  # [transcript] the most nodes that one frame can advance
        # A junction is a node that follows others than the one before it, or that has a score for entering it.
        self._junctions: dict[int, list[int]] = {}  # The nodes that each follows.
        self.entry_scores: dict[int, float] = {}

    def add(self, slots: Iterable[Slot]) -> None:
        self.longest_steps.append(1)
        ends = [len(self.labels)]
        self.labels.append(self.blank)
        self.words.append(NO_WORD)
        for spellings, word, optional in slots:
            lasts = [self._append(tokens, score, word, ends) for tokens, score in spellings.items()]
            ends = ends + lasts if optional else lasts
        self.splits.append(self._append([self.blank], 0.0, NO_WORD, ends) + 1)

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


def fewest_frames(slots: Iterable[Slot]) -> int:
    """A frame for each token, and one for a blank between equal neighbours."""
    ending = {-1: 0}  # The last token so far -> the fewest frames that end with it.
    for spellings, _, optional in slots:
        reached = dict(ending) if optional else {}
        for tokens in spellings:
            frames = min(frames + (last == tokens[0]) for last, frames in ending.items())
            frames += len(tokens) + sum(a == b for a, b in pairwise(tokens))
            reached[tokens[-1]] = min(frames, reached.get(tokens[-1], frames))
        ending = reached
    return min(ending.values())
