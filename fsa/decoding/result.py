"""What decoding gives for one utterance."""

from __future__ import annotations

import math
import threading
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, repeat
from typing import Any

from torch import Tensor

from fsa.core.fsa import Fsa
from fsa.core.symbols import SymbolTable
from fsa.decoding import rescoring
from fsa.decoding.best_paths import BestPath, BestPaths, WordRules
from fsa.decoding.errors import comparable, fewest_errors, reference_words, size_of
from fsa.decoding.frame_lattices import FrameLattices, Searched
from fsa.decoding.spans import Span, cut_span, sent_by_value
from fsa.decoding.word_lattice import FrameTree, WordLattice, word_lattices
from fsa.words.ngrams import NgramModel
from fsa.words.scripts import joined
from fsa.words.token_texts import WORD_PIECE_MARK
from ragged.arguments import checked
from ragged.launch import eager

_PICKLE_VERSION = 2
_HIGHEST_CONFIDENCE = 0.995  # A network and a model that agree are still wrong now and then.


@dataclass(frozen=True)
class Hypothesis:
    """A list of `words`, with the scores of its best path in natural logs.

    `am_score` is the network's, and `lm_score` the language model's, unscaled. `score` is `am_score`, plus the LM
    scale times `lm_score` and any pronunciation scores, plus the bonuses.
    """

    words: list[str]
    score: float
    am_score: float
    lm_score: float

    @property
    def text(self) -> str:
        """The words, joined by spaces, unless they are single characters of a script that has none."""
        return joined(self.words)


class DecodedBatch:
    """What the results of one call share. Word lattices are built for all of them when one is asked for its own."""

    def __init__(self, searched: Searched, rules: WordRules, beam: float, lm_scale: float) -> None:
        self.rules, self.paths = rules, BestPaths(searched, rules)
        self._lattices: Searched | FrameLattices | WordLattice = searched
        self._options, self._building = (beam, lm_scale), threading.Lock()

    def lattices(self) -> WordLattice:
        with self._building:
            if isinstance(self._lattices, Searched):  # Each form is freed once the next is made.
                self._lattices = self._lattices.frame_lattices()
            if isinstance(self._lattices, FrameLattices):
                self._lattices = word_lattices(self._lattices, self.rules, *self._options)
            return self._lattices

    @cached_property
    def posteriors(self) -> list[Tensor]:
        words = self.paths.words
        return self.lattices().posteriors(words, [self.paths[i].middles() for i in range(len(words))])

    def decodings(self) -> list[Decoding]:
        """These take no Python call each, so a large batch costs little more than a small one."""
        words = self.paths.words
        results: list[Decoding] = list(map(object.__new__, repeat(Decoding, len(words))))
        for i, (result, own, text) in enumerate(zip(results, map(list, words), map(" ".join, words))):
            result.words, result.text, result._rules, result._batch, result._index = own, text, self.rules, self, i
        for result in results if self.rules.vocabulary.has_unspaced_script else ():
            result._set_words(result.words)
        return results


@sent_by_value
class Decoding:
    """What a `Decoder` finds in one utterance: its best `words` as a list, and as one `text`.

    Everything else is computed when it is first asked for. The results of one call share their memory, which a
    pickle or a `copy.copy` of one leaves behind.

    A Decoder with `reject` sets `misfit`, in nats for each token. If that is too high, the speech is `rejected`, and
    the Decoding has no words.

    >>> import fsa, torch
    >>> decoder = fsa.Decoder(fsa.compile_hlg(["<blk>", "|", "h", "i"]))
    >>> (decoding,) = decoder([(9 * torch.eye(4)[[2, 3, 0, 1, 3]]).log_softmax(-1)])
    >>> decoding.text, [(word.start, word.end) for word in decoding.word_spans]
    ('hi i', [(0, 2), (4, 5)])
    """

    words: list[str]
    text: str
    rejected: bool = False
    misfit: float | None = None
    _rules: WordRules
    _batch: DecodedBatch | None
    _index: int
    _uncut: list[str] | None = None  # The words of the lattice, where `words` has their characters.

    def __init__(self, lattice: WordLattice, rules: WordRules) -> None:
        """A Decoder makes these, from its internal `lattice` and `rules`."""
        self._rules, self._batch, self._word_lattice = rules, None, lattice
        words, self._path = lattice.best_path(rules)
        self._set_words(words)

    def _set_words(self, words: list[str]) -> None:
        self.words = self._cut(words)
        self.text, self._uncut = joined(self.words), words if len(words) < len(self.words) else None

    def _cut(self, words: list[str]) -> list[str]:
        return list(chain.from_iterable(self._rules.vocabulary.cut(words)))

    def __repr__(self) -> str:
        return f"<Decoding {self.text!r}>"

    @cached_property
    def _path(self) -> BestPath:
        assert self._batch is not None
        return self._batch.paths[self._index]

    @cached_property
    def _word_lattice(self) -> WordLattice:
        assert self._batch is not None
        return self._batch.lattices().member(self._index, self._rules.vocabulary.first_piece)

    @property
    def lattice(self) -> Fsa:
        """The alternatives, as an acyclic acceptor on the CPU with an arc for each word, named by `labels_sym`.

        Each arc has `scores`, `am_scores`, unscaled `lm_scores` and `lexicon_scores`, and the `start_frames` and
        `end_frames` that it covers, pauses included.
        """
        return self._word_lattice.fsa

    @lattice.setter
    def lattice(self, lattice: Fsa) -> None:
        self.__dict__ = vars(Decoding(self._word_lattice.derived(lattice), self._rules))

    @cached_property
    def best(self) -> Hypothesis:
        """The best words with their scores. It has none, and a score of -inf, if no path fits the utterance."""
        return Hypothesis(self.words, *self._path.scores)

    @cached_property
    def word_spans(self) -> list[Span]:
        """A Span for each of the best words, from its first token to its last, with the chance that it is right."""
        path = self._path
        if self._batch is None:
            words = self._uncut or self.words
            (posteriors,) = self._word_lattice.posteriors([words], [path.middles()])
        else:
            words, posteriors = self._batch.paths.words[self._index], self._batch.posteriors[self._index]
        confidences = [
            _HIGHEST_CONFIDENCE * posterior * math.exp(weakest / 2)
            for posterior, weakest in zip(posteriors.tolist(), path.weakest.tolist())
        ]
        spans = list(map(Span, words, path.starts.tolist(), path.ends.tolist(), confidences))
        if self._uncut is None:
            return spans
        return list(chain.from_iterable(map(self._spans_within, spans, self._rules.vocabulary.cut(words))))

    def _spans_within(self, word: Span, parts: list[str]) -> list[Span]:
        if len(parts) == 1:
            return [word]
        vocabulary, tokens = self._rules.vocabulary, self.token_spans
        first, end = (bisect_left(tokens, frame, key=lambda token: token.start) for frame in (word.start, word.end))
        texts = (vocabulary.texts.get(vocabulary.tokens[token.text], "") for token in tokens[first:end])
        written = [
            replace(span, text=text.replace(WORD_PIECE_MARK, "")) for span, text in zip(tokens[first:end], texts)
        ]
        return cut_span(word, parts, written)

    @cached_property
    def token_spans(self) -> list[Span]:
        """A Span for each token of the best path. Its confidence is the token's highest probability in it."""
        return self._path.token_spans(self._rules.vocabulary)

    @property
    def tokens(self) -> list[str]:
        """The names of the best path's tokens, without blanks and repeats."""
        return [span.text for span in self.token_spans]

    @checked
    def nbest(self, k: int) -> list[Hypothesis]:
        """Exactly the `k` best word sequences of the lattice, or all if it has fewer, best first."""
        chains = self._word_lattice.best_chains(k)
        found = [Hypothesis(self._cut(words), *scores) for words, scores in zip(chains.sentences(), chains.totals())]
        # `best` leads even where it ties, and its sums were rounded in another order.
        return [self.best, *(each for each in found if each.words != self.words)][: len(found)]

    @eager
    def rescored(
        self,
        lm: NgramModel | rescoring.Scorer,
        *,
        lm_scale: float | None = None,
        weight: float = 1.0,
        nbest: int | None = None,
    ) -> Decoding:
        """A new Decoding whose LM scores are from the model `lm`: `weight` of theirs, and the rest of the old.

        An n-gram model rescores the whole lattice by true back-off, or with `nbest` only that many word sequences.
        A function takes a list of sentences, by default 50, and returns their natural log-probabilities.
        `lm_scale` defaults to the decoder's.
        """
        lattice = self._word_lattice
        lm_scale = lattice.lm_scale if lm_scale is None else lm_scale
        if not (0 <= lm_scale < math.inf and 0 < weight <= 1 and (nbest is None or nbest > 0)):
            raise ValueError("lm_scale must be 0 or more, weight above 0 and at most 1, and nbest 1 or more")
        if lattice.fsa.num_arcs == 0:
            return self
        return Decoding(rescoring.rescored(lattice, lm, self._rules.vocabulary, lm_scale, weight, nbest), self._rules)

    @checked
    def oracle_errors(self, reference: str | Sequence[str], *, case_sensitive: bool = False) -> int:
        """The fewest word errors that any path of the lattice makes against `reference`, a sentence or its words.

        Letter case counts only if `case_sensitive`.
        """
        return self._fewest_errors(reference, case_sensitive, "word")

    def _fewest_errors(self, reference: str | Sequence[str], case_sensitive: bool, unit: str) -> int:
        lattice, given = self._word_lattice, reference_words(reference, "reference")
        names = {label: str(lattice.words[label]) for label in lattice.fsa.labels.unique().tolist() if label > 0}
        known = set(names.values())
        words = [word for field in given for word in ([field] if field in known else field.split())]
        if lattice.fsa.num_arcs == 0:
            return size_of([words], unit)
        form = comparable([*words, *names.values()], case_sensitive)
        forms = {label: form(name) for label, name in names.items()}
        return fewest_errors(lattice.fsa, list(map(form, words)), forms, unit)

    def __getstate__(self) -> dict[str, Any]:
        return {
            "version": _PICKLE_VERSION,
            "words": self._uncut or self.words,
            "fit": (self.rejected, self.misfit),
            "path": tuple(self._path),
            "lattice": self.lattice,
            "tree": tuple(self._word_lattice.tree),
            "vocabulary": replace(self._rules.vocabulary, listing=SymbolTable()),  # The lattice names its own.
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "version" not in state:
            old = Decoding(WordLattice.from_version_1(state["lattice"]), WordRules(state["_vocabulary"]))
            self.__dict__ = vars(old) | {name: state[name] for name in ("best", "word_spans") if name in state}
            return
        if state["version"] > _PICKLE_VERSION:
            raise ValueError(f"the Decoding was pickled in version {state['version']}; upgrade ragged-fsa to open it")
        self._rules, self._batch, self._path = WordRules(state["vocabulary"]), None, BestPath(*state["path"])
        self._set_words(state["words"])
        self.rejected, self.misfit = state.get("fit", (False, None))
        self._word_lattice = WordLattice(state["lattice"], FrameTree(*state["tree"]))
