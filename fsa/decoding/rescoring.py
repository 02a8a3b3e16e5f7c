"""Putting another language model's scores in the place of a word lattice's own."""

import math
import warnings
import weakref
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from fsa.algorithms.intersect import intersect
from fsa.algorithms.prune import prune
from fsa.algorithms.rational import union
from fsa.algorithms.shortest_path import shortest_path
from fsa.core.fsa import Fsa
from fsa.core.symbols import SymbolTable
from fsa.decoding.word_lattice import WordLattice
from fsa.words.case import WordFinder
from fsa.words.grammar import grammar_fsa
from fsa.words.ngrams import SENTENCE_END, SENTENCE_START, NgramModel
from fsa.words.ngrams.trie import from_prefix_tree
from fsa.words.vocabulary import UNKNOWN_COST, UNKNOWN_TOKEN_COST, Vocabulary
from ragged import _native
from ragged.indexes import gather

Scorer = Callable[[list[str]], Sequence[float] | Tensor]

MAX_ARCS, _MAX_GROWTH = 1_000_000, 20
_SENTENCES_FOR_A_SCORER = 50
_RETRY_BEAMS = (16, 12, 8, 6, 4, 3, 2, 1, 0)
_IMPOSSIBLE = -98 * math.log(10)  # ARPA files write -99 for a probability of zero.


class _Grammar:
    """A model as an automaton, with one word that stands for all that it lacks."""

    def __init__(self, lm: NgramModel) -> None:
        scores = lm._unigrams().tolist()
        unknowns = [w for i, w in enumerate(lm.vocabulary) if w.lower() == "<unk>" and scores[i] > _IMPOSSIBLE]
        self.scores_unknown_words = bool(unknowns)
        if not unknowns:
            unknowns, lm = [" "], _with_unigram(lm, " ")  # No file has such a word.
        usable = (word for word in lm.vocabulary if word not in (SENTENCE_START, SENTENCE_END))
        words = SymbolTable(dict(enumerate(["", *usable])))
        self.ids, self.unknown = words._sym2id, words[unknowns[0]]
        self.finder = WordFinder(self.ids)
        self.fsa = grammar_fsa(lm, words)
        del self.fsa.labels_sym
        self.fsa.new_lm_scores, self.fsa.scores = self.fsa.scores, torch.zeros_like(self.fsa.scores)

    def id_of(self, word: str) -> int:
        return next((self.ids[match] for match in self.finder.matches(word)), self.unknown)


def _with_unigram(lm: NgramModel, word: str) -> NgramModel:
    """The model with one more word, of log-probability 0."""
    trie = lm._trie
    nodes = zip((trie.parents(), trie.words, trie.scores), (0, len(lm.vocabulary), 0))
    parents, words, scores = [torch.cat([old, old.new_tensor([new])]) for old, new in nodes]
    backoffs = torch.cat([trie.backoffs, trie.backoffs.new_zeros(len(words) - len(trie.backoffs))])
    return NgramModel([*lm.vocabulary, word], lm.counts, from_prefix_tree(lm.order, parents, words, scores, backoffs))


_GRAMMARS: weakref.WeakKeyDictionary[NgramModel, _Grammar] = weakref.WeakKeyDictionary()


def _intersected_within_bounds(lattice: Fsa, grammar: Fsa) -> Fsa:
    max_arcs = max(MAX_ARCS, _MAX_GROWTH * lattice.num_arcs)
    for beam in _RETRY_BEAMS:
        try:
            return intersect(lattice, grammar, backoff_label=0, max_arcs=max_arcs)
        except _native.TooManyArcs:
            if beam == _RETRY_BEAMS[0]:
                warnings.warn("a lattice is too large to rescore whole, so it is pruned until it fits", stacklevel=1)
            lattice = prune(lattice, beam)
    return intersect(shortest_path(lattice), grammar, backoff_label=0)


def _with_ngram_scores(lattice: WordLattice, lm: NgramModel, vocabulary: Vocabulary) -> Fsa:
    """The lattice, split so that each state has one history, with `new_lm_scores`."""
    if lm not in _GRAMMARS:
        _GRAMMARS[lm] = _Grammar(lm)
    grammar, table, words = _GRAMMARS[lm], lattice.words, lattice.fsa.clone()
    labels, kinds = words.labels.unique(return_inverse=True)
    ids = labels.new_tensor([grammar.id_of(table[label]) if label > 0 else label for label in labels.tolist()])[kinds]
    letters = labels.new_tensor([len(table[label]) if label > 0 else 0 for label in labels.tolist()])[kinds]
    sizes = lattice.spelled_tokens.where(lattice.spelled_tokens > 0, letters)
    # A graph with no language model spells for nothing, and a closed one may name no price.
    named = vocabulary.unknown_costs
    word_cost, token_cost = named if any(named) else (UNKNOWN_COST, UNKNOWN_TOKEN_COST)
    costs = token_cost * sizes + (0 if grammar.scores_unknown_words else word_cost)

    words.own_labels, words.labels, words.new_lm_scores = words.labels, ids, -costs.double() * (ids == grammar.unknown)
    result = _intersected_within_bounds(words, grammar.fsa)
    result.labels = result.own_labels
    del result.own_labels
    return result


def _with_sentence_scores(chains: WordLattice, scorer: Scorer) -> Fsa:
    """The chains with `new_lm_scores`, each sentence's on its last arc."""
    sentences, fsa = chains.sentences(), chains.fsa
    scores = torch.as_tensor(scorer([" ".join(words) for words in sentences]), device="cpu").detach()
    if scores.shape != (len(sentences),) or not (scores < math.inf).all():
        raise ValueError(f"the scorer must give a log-probability for each of {len(sentences)} sentences, not {scores}")
    fsa.new_lm_scores = gather(scores.double(), fsa._structure.fsa_of_arcs()).masked_fill_(fsa.labels != -1, 0)
    return fsa


def rescored(
    lattice: WordLattice, lm: NgramModel | Scorer, vocabulary: Vocabulary, lm_scale: float, weight: float, k: int | None
) -> WordLattice:
    """The lattice, or its `k` best word sequences, with `weight` of the LM scores from `lm`."""
    if isinstance(lm, NgramModel):
        chosen = lattice if k is None else lattice.derived(union(lattice.best_chains(k).fsa))
        fsa = _with_ngram_scores(chosen, lm, vocabulary)
    else:
        fsa = union(_with_sentence_scores(lattice.best_chains(k or _SENTENCES_FOR_A_SCORER), lm))
    new_scores = fsa.new_lm_scores
    del fsa.new_lm_scores
    return lattice.derived(fsa).with_lm_scores(new_scores, weight, lm_scale)
