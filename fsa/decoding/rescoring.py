"""Putting another language model's scores in the place of a word lattice's own."""

import math
import warnings
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from fsa.algorithms.prune import prune
from fsa.algorithms.rational import union
from fsa.algorithms.shortest_path import shortest_path
from fsa.core.fsa import Fsa
from fsa.decoding.word_lattice import WordLattice
from fsa.words.histories import split_by_history
from fsa.words.lexicon import Lexicon
from fsa.words.ngrams import SENTENCE_END, SENTENCE_START, NgramModel
from fsa.words.token_models import token_words
from fsa.words.vocabulary import UNKNOWN_COST, UNKNOWN_TOKEN_COST, Vocabulary
from ragged import _native
from ragged.indexes import MAX_ELEMENTS, gather

Scorer = Callable[[list[str]], Sequence[float] | Tensor]

MAX_ARCS, _MAX_GROWTH = 1_000_000, 20
_SENTENCES_FOR_A_SCORER = 50
_RETRY_BEAMS = (16, 12, 8, 6, 4, 3, 2, 1, 0)


def _split_within_bounds(lattice: Fsa, lm: NgramModel, ids: dict[int, int]) -> tuple[Fsa, Tensor]:
    max_arcs = max(MAX_ARCS, _MAX_GROWTH * lattice.num_arcs)
    for beam in _RETRY_BEAMS:
        try:
            return split_by_history(lattice, lm, ids, max_arcs)
        except _native.TooManyArcs:
            if beam == _RETRY_BEAMS[0]:
                warnings.warn("a lattice is too large to rescore whole, so it is pruned until it fits", stacklevel=1)
            lattice = prune(lattice, beam)
    return split_by_history(shortest_path(lattice), lm, ids, MAX_ELEMENTS)


def _id_of(word: str, lm: NgramModel) -> int:
    """In any case; or -1."""
    matches = (each for each in lm._finder.matches(word) if each not in (SENTENCE_START, SENTENCE_END))
    return next(map(lm._ids.__getitem__, matches), -1)


def _check_is_over_words(lm: NgramModel, vocabulary: Vocabulary) -> None:
    """A model over tokens would take nearly every word for an unknown one."""
    tokens, blank = vocabulary.tokens, vocabulary.blank
    if len(tokens) > 1 and blank in tokens and token_words(lm, Lexicon((), tokens, blank=blank), None) is not None:
        raise ValueError(
            "lm is over the network's tokens, but rescoring needs a model over words; decode with it instead"
        )


def _with_ngram_scores(lattice: WordLattice, lm: NgramModel, vocabulary: Vocabulary) -> Fsa:
    """The lattice, split so that each state has one history, with `new_lm_scores`.

    A word that the model lacks costs what it does in decoding. The model's <unk> would not serve: its probability is
    often a token one, such as 1e-100, which no spelled word survives.
    """
    table, words = lattice.words, lattice.fsa.clone()
    labels, kinds = words.labels.unique(return_inverse=True)
    ids = {label: _id_of(table[label], lm) for label in labels.tolist() if label > 0}
    letters = labels.new_tensor([len(table[label]) if ids.get(label) == -1 else 0 for label in labels.tolist()])[kinds]
    sizes = lattice.spelled_tokens.where(lattice.spelled_tokens > 0, letters)
    # A graph with no language model spells for nothing, and a closed one may name no price.
    named = vocabulary.unknown_costs
    word_cost, token_cost = named if any(named) else (UNKNOWN_COST, UNKNOWN_TOKEN_COST)
    words.new_lm_scores = -(word_cost + token_cost * sizes).double() * (letters > 0)
    result, scores = _split_within_bounds(words, lm, ids)
    result.new_lm_scores = result.new_lm_scores + scores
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
        _check_is_over_words(lm, vocabulary)
        chosen = lattice if k is None else lattice.derived(union(lattice.best_chains(k).fsa))
        fsa = _with_ngram_scores(chosen, lm, vocabulary)
    else:
        fsa = union(_with_sentence_scores(lattice.best_chains(k or _SENTENCES_FOR_A_SCORER), lm))
    new_scores = fsa.new_lm_scores
    del fsa.new_lm_scores
    return lattice.derived(fsa).with_lm_scores(new_scores, weight, lm_scale)
