"""What `Decoder.from_lm` searches in the place of a compiled graph."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from fsa.core.fsa import Fsa
from fsa.decoding.best_paths import WordRules
from fsa.decoding.boost import PhraseReader
from fsa.decoding.lexicon_tree import LexiconTree
from fsa.decoding.phrases import NO_BOOSTS, PhraseAutomaton, boosts_argument
from fsa.search.composition import Composition
from fsa.words.lexicon import Lexicon
from fsa.words.ngrams import NgramModel

_LENT_SHARE = 0.5  # Of the beam. A larger loan would push out the paths that win if the phrase is not finished.


class LmSpace:
    """A model, a lexicon's tree, and the boosts of every utterance. `graph` is the tree as it is searched."""

    def __init__(
        self,
        lm: NgramModel,
        lexicon: Lexicon,
        tree: LexiconTree,
        graph: Fsa,
        lm_scale: float,
        beam: float,
        phrases: Mapping[str, float],
    ) -> None:
        self._lm, self._lexicon, self._vocabulary = lm.to(graph.device), lexicon, tree.graph.vocabulary
        self._most_lent, self._num_plain_words = _LENT_SHARE * beam, tree.num_plain_words
        self._tree: dict[str, Any] = {
            **tree.fields(graph.device),
            "output_splits": graph.aux_labels.shape.row_splits(1),
            "outputs": graph.aux_labels.values,
            "rules": WordRules(self._vocabulary).argument(graph.device),
            "end_word": lm._end_word,
            "lm_scale": lm_scale,
        }
        self._tree["shared_boosts"] = self._boosts([phrases])

    def composition(self, phrases: Sequence[Mapping[str, float]] = ()) -> Composition:
        """For a batch whose utterances have these boosts of their own."""
        lm = self._lm
        return Composition(lm._kind, lm._fields, lm._state_size, {**self._tree, "own_boosts": self._boosts(phrases)})

    @cached_property
    def _reader(self) -> PhraseReader:
        return PhraseReader(self._vocabulary.known_words(), self._lexicon)

    def _boosts(self, phrases: Sequence[Mapping[str, float]]) -> dict[str, Any]:
        if not any(phrases):
            return NO_BOOSTS
        keys = [tuple(own.items()) for own in phrases]
        automata = {key: self._automaton(dict(key)) for key in dict.fromkeys(keys)}
        return boosts_argument(list(map(automata.__getitem__, keys)), self._lm.device)

    def _automaton(self, phrases: Mapping[str, float]) -> PhraseAutomaton:
        bonuses, _ = self._reader.resolved(phrases, may_be_negative=True)
        if self._tree["is_closed"]:  # A penalty must not be what lets a word in.
            bonuses = {phrase: bonus for phrase, bonus in bonuses.items() if bonus >= 0 or all(map(self._has, phrase))}
        return PhraseAutomaton(bonuses, self._vocabulary, self._lexicon, self._most_lent)

    def _has(self, word: str) -> bool:
        return 0 < (self._vocabulary.id_of(word) or 0) <= self._num_plain_words
