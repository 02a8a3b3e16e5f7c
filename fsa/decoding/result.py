"""What decoding gives for one utterance."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from fsa.algorithms.shortest_path import shortest_path
from fsa.core.files import split_fields
from fsa.core.fsa import Fsa
from fsa.decoding import rescoring, timing
from fsa.decoding.errors import fewest_errors
from fsa.decoding.spans import Span
from fsa.decoding.vocabulary import Vocabulary
from fsa.io.arpa import NgramModel
from ragged.arguments import checked
from ragged.launch import eager
from ragged.ops.reduce import sum_rows

_SENTENCES_FOR_A_SCORER = 50


@dataclass(frozen=True)
class Hypothesis:
    """A word sequence, with the scores of its best path in natural logs.

    `score` is `am_score`, plus the LM scale times `lm_score` and any pronunciation scores, plus the bonuses.
    """

    words: list[str]
    score: float
    am_score: float
    lm_score: float

    @property
    def text(self) -> str:
        return " ".join(self.words)


def _hypotheses(chains: Fsa, sentences: list[list[str]]) -> list[Hypothesis]:
    splits = chains._structure.fsa_arc_splits()
    totals = (
        sum_rows(splits, scores.double()).tolist() for scores in (chains.scores, chains.am_scores, chains.lm_scores)
    )
    return [Hypothesis(*fields) for fields in zip(sentences, *totals)]


class Decoding:
    """One utterance's word lattice, and what can be read from it. Each part is computed when first asked for.

    `lattice` is an acyclic acceptor on the CPU, whose `labels_sym` names its words. Each arc has `scores`,
    `am_scores`, unscaled `lm_scores`, and the `start_frames` and `end_frames` that it covers, pauses included.
    """

    def __init__(self, lattice: Fsa, vocabulary: Vocabulary) -> None:
        self.lattice, self._vocabulary = lattice, vocabulary

    def __repr__(self) -> str:
        return f"<Decoding {self.text!r}>"

    @cached_property
    def _path(self) -> Fsa:
        return shortest_path(self.lattice)

    @cached_property
    def best(self) -> Hypothesis:
        """It has no words and a score of -inf if no path fits the utterance."""
        if self._path.num_arcs == 0:
            return Hypothesis([], -math.inf, -math.inf, -math.inf)
        words = [self.lattice.labels_sym[word] for word in self._path.labels.tolist() if word > 0]
        return _hypotheses(self._path, [words])[0]

    @property
    def words(self) -> list[str]:
        return self.best.words

    @property
    def text(self) -> str:
        return self.best.text

    @cached_property
    def word_spans(self) -> list[Span]:
        """The best words, with their frames. A confidence is the word's posterior at the middle of its span."""
        return timing.word_spans(self.lattice, self._path, self._vocabulary)

    @cached_property
    def token_spans(self) -> list[Span]:
        """The best path's tokens, with their frames. A confidence is the token's highest probability in them."""
        return timing.token_spans(self._path, self._vocabulary)[1]

    @property
    def tokens(self) -> list[str]:
        return [span.text for span in self.token_spans]

    @checked
    def nbest(self, k: int) -> list[Hypothesis]:
        """Exactly the `k` best word sequences of the lattice, or all if it has fewer, best first."""
        return _hypotheses(*rescoring.best_chains(self.lattice, k))

    @eager
    def rescored(
        self,
        lm: NgramModel | rescoring.Scorer,
        *,
        lm_scale: float | None = None,
        weight: float = 1.0,
        nbest: int | None = None,
    ) -> Decoding:
        """The same utterance with its LM scores from another model: `weight` of theirs, and the rest of the old.

        An n-gram model rescores the whole lattice by true back-off, or with `nbest` only that many word sequences.
        A function takes a list of sentences, by default 50, and returns their natural log-probabilities.
        """
        lm_scale = self.lattice.lm_scale if lm_scale is None else lm_scale
        if not (isinstance(lm, NgramModel) or callable(lm)):
            raise TypeError(f"lm must be a model from read_arpa, or a function of sentences, not {type(lm).__name__}")
        if not (0 <= lm_scale < math.inf and 0 < weight <= 1 and (nbest is None or nbest > 0)):
            raise ValueError("lm_scale must be 0 or more, weight above 0 and at most 1, and nbest 1 or more")
        if self.lattice.num_arcs == 0:
            return self
        nbest = _SENTENCES_FOR_A_SCORER if nbest is None and callable(lm) else nbest
        return Decoding(
            rescoring.rescored(self.lattice, lm, self._vocabulary, lm_scale, weight, nbest), self._vocabulary
        )

    @checked
    def oracle_errors(self, reference: str | Sequence[str]) -> int:
        """The fewest word errors that any path of the lattice makes."""
        words = split_fields(reference) if isinstance(reference, str) else reference
        if self.lattice.num_arcs == 0:
            return len(words)
        return fewest_errors(self.lattice, [self.lattice.labels_sym._sym2id.get(word, 0) for word in words])
