"""Putting another language model's scores in the place of a word lattice's own."""

import math
import weakref
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from fsa.algorithms.intersect import intersect
from fsa.algorithms.paths import chains_along, k_best_paths
from fsa.algorithms.prune import prune
from fsa.algorithms.rational import union
from fsa.algorithms.shortest_path import shortest_path
from fsa.core.fsa import Fsa
from fsa.core.symbols import SymbolTable
from fsa.decoding.vocabulary import Vocabulary
from fsa.graphs.grammar import SENTENCE_END, SENTENCE_START, grammar_fsa
from fsa.io.arpa import NgramModel
from ragged import RaggedTensor
from ragged.indexes import gather

Scorer = Callable[[list[str]], Sequence[float] | Tensor]

MAX_ARCS, _MAX_GROWTH = 1_000_000, 20
_RETRY_BEAMS = (16, 12, 8, 6, 4, 3, 2, 1, 0)
_IMPOSSIBLE = -98 * math.log(10)  # ARPA files write -99 for a probability of zero.


class _Grammar:
    """A model as an automaton, with one word that stands for all that it lacks."""

    def __init__(self, lm: NgramModel) -> None:
        scores = dict(zip(lm._words[lm._parents == 0].tolist(), lm._scores[lm._parents == 0].tolist()))
        unknowns = [w for i, w in enumerate(lm.vocabulary) if w.lower() == "<unk>" and scores[i] > _IMPOSSIBLE]
        self.scores_unknown_words = bool(unknowns)
        if not unknowns:
            unknowns, lm = [" "], _with_unigram(lm, " ")  # No file has such a word.
        usable = (word for word in lm.vocabulary if word not in (SENTENCE_START, SENTENCE_END))
        words = SymbolTable(dict(enumerate(["", *usable])))
        self.ids, self.unknown = words._sym2id, words[unknowns[0]]
        self.folded_ids = {word.casefold(): label for word, label in reversed(self.ids.items())}
        self.fsa = grammar_fsa(lm, words)
        del self.fsa.labels_sym
        self.fsa.new_lm_scores, self.fsa.scores = self.fsa.scores, torch.zeros_like(self.fsa.scores)

    def id_of(self, word: str) -> int:
        return self.ids.get(word) or self.ids.get(word.lower()) or self.folded_ids.get(word.casefold(), self.unknown)


def _with_unigram(lm: NgramModel, word: str) -> NgramModel:
    """The model with one more word, of log-probability 0."""
    node = zip((lm._parents, lm._words, lm._scores, lm._backoffs), (0, len(lm.vocabulary), 0, 0))
    return NgramModel(
        [*lm.vocabulary, word], lm.counts, *(torch.cat([old, old.new_tensor([new])]) for old, new in node)
    )


_GRAMMARS: weakref.WeakKeyDictionary[NgramModel, _Grammar] = weakref.WeakKeyDictionary()


def best_chains(lattice: Fsa, k: int) -> tuple[Fsa, list[list[str]]]:
    """The best path of each of the `k` best word sequences, and its words."""
    paths = k_best_paths(lattice, k, distinct="labels")
    chains = chains_along(lattice, paths)
    labels = RaggedTensor(paths.shape.get_layer(1), chains.labels).remove_values_leq(0)
    return chains, [[lattice.labels_sym[word] for word in row] for row in labels.tolist()]


def _intersected_within_bounds(lattice: Fsa, grammar: Fsa) -> Fsa:
    max_arcs = max(MAX_ARCS, _MAX_GROWTH * lattice.num_arcs)
    for beam in _RETRY_BEAMS:
        try:
            return intersect(lattice, grammar, backoff_label=0, max_arcs=max_arcs)
        except RuntimeError:
            lattice = prune(lattice, beam)
    return intersect(shortest_path(lattice), grammar, backoff_label=0)


def with_ngram_scores(lattice: Fsa, lm: NgramModel, vocabulary: Vocabulary) -> Fsa:
    """The lattice, split so that each state has one history, with `new_lm_scores`."""
    if lm not in _GRAMMARS:
        _GRAMMARS[lm] = _Grammar(lm)
    grammar, table = _GRAMMARS[lm], lattice.labels_sym
    labels, kinds = lattice.labels.unique(return_inverse=True)
    ids = labels.new_tensor([grammar.id_of(table[label]) if label > 0 else label for label in labels.tolist()])[kinds]
    letters = labels.new_tensor([len(table[label]) if label > 0 else 0 for label in labels.tolist()])[kinds]
    sizes = lattice.spelled_tokens.where(lattice.spelled_tokens > 0, letters)
    word_cost, token_cost = vocabulary.unknown_costs
    costs = token_cost * sizes + (0 if grammar.scores_unknown_words else word_cost)

    words = lattice.clone()
    words.words, words.labels, words.new_lm_scores = lattice.labels, ids, -costs.double() * (ids == grammar.unknown)
    result = _intersected_within_bounds(words, grammar.fsa)
    result.labels = result.words
    del result.words
    return result


def with_sentence_scores(chains: Fsa, sentences: list[list[str]], scorer: Scorer) -> Fsa:
    """Chains with `new_lm_scores`, each sentence's on its last arc."""
    scores = torch.as_tensor(scorer([" ".join(words) for words in sentences]), device="cpu").detach()
    if scores.shape != (len(sentences),) or not (scores < math.inf).all():
        raise ValueError(f"the scorer must give a log-probability for each of {len(sentences)} sentences, not {scores}")
    is_final = chains.labels == -1
    chains.new_lm_scores = gather(scores.double(), chains._structure.fsa_of_arcs()).masked_fill_(~is_final, 0)
    return chains


def rescored(
    lattice: Fsa, lm: NgramModel | Scorer, vocabulary: Vocabulary, lm_scale: float, weight: float, k: int | None
) -> Fsa:
    """The lattice, or its `k` best word sequences, with `weight` of the LM scores from `lm`."""
    if k is not None:
        chains, sentences = best_chains(lattice, k)
        lattice = union(chains if isinstance(lm, NgramModel) else with_sentence_scores(chains, sentences, lm))
    if isinstance(lm, NgramModel):
        lattice = with_ngram_scores(lattice, lm, vocabulary)
    lm_scores = (
        lattice.new_lm_scores if weight == 1 else weight * lattice.new_lm_scores + (1 - weight) * lattice.lm_scores
    )
    others = lattice.scores - lattice.lm_scale * (lattice.lm_scores + lattice.lexicon_scores)
    del lattice.new_lm_scores
    lattice.lm_scores, lattice.lm_scale = lm_scores, lm_scale
    lattice.scores = others + scaled(lm_scores + lattice.lexicon_scores, lm_scale)
    return prune(lattice, math.inf)


def scaled(scores: Tensor, scale: float) -> Tensor:
    """What is impossible stays so at a scale of 0."""
    return scores.where(scores.isinf(), scores * scale)
