"""Applying a language model to an automaton of words, by asking the model itself."""

import torch
from torch import Tensor

from fsa.algorithms.host import built_from_host, to_host
from fsa.core.attributes import from_arc_map
from fsa.core.fsa import Fsa
from fsa.words.ngrams import NgramModel
from ragged import _native


def split_by_history(fsa: Fsa, lm: NgramModel, words: dict[int, int], max_arcs: int) -> tuple[Fsa, Tensor]:
    """One automaton on the CPU, split until each state has one history, and the model's score for each new arc.

    `words` has the model's id for each label above 0, or -1 for a word that it lacks, which pays only for backing off.
    """
    no_word = _native.READS_NO_WORD
    ids = {**words, 0: no_word, -1: lm._end_word if lm._end_word >= 0 else no_word}
    labels, kinds = fsa.labels.unique(return_inverse=True)
    arc_words = labels.new_tensor(list(map(ids.__getitem__, labels.tolist())))[kinds]
    host = to_host(fsa._structure, fsa.labels)
    built, arc_map, scores = _native.with_histories(host, arc_words.numpy(), lm._host_fields, max_arcs)
    structure, _ = built_from_host(built, False, fsa.device)
    return from_arc_map(fsa, structure, torch.from_numpy(arc_map)), torch.from_numpy(scores)
