"""Back-off n-gram language models, and their ARPA files."""

import warnings
from dataclasses import dataclass

import torch
from torch import Tensor

from fsa.core.files import FilePath, naming, read_text
from ragged import _native

SENTENCE_START, SENTENCE_END = "<s>", "</s>"


@dataclass(frozen=True, eq=False, repr=False)
class NgramModel:
    """A back-off language model, as `read_arpa` returns it: its `vocabulary`, and the `counts` of each order."""

    vocabulary: list[str]
    counts: list[int]  # Of unigrams, bigrams, ...

    # A prefix tree, in natural logs. Node 0 is the empty history, and every other node is an n-gram.
    _parents: Tensor
    _words: Tensor  # [node] -> its last word's position in `vocabulary`
    _scores: Tensor  # NaN for a prefix that the file does not list.
    _backoffs: Tensor

    @property
    def order(self) -> int:
        """The number of words in its longest n-grams."""
        return len(self.counts)

    def __repr__(self) -> str:
        return f"<NgramModel of order {self.order}: {len(self.vocabulary)} words, {sum(self.counts)} n-grams>"


def read_arpa(path: FilePath) -> NgramModel:
    """Read the ARPA file at `path`, of any order, plain or gzipped. Counts that disagree with its header warn."""
    text = read_text(path)
    with naming(path):
        vocabulary, parents, words, scores, backoffs, declared, counts = _native.parse_arpa(text)
    if declared and declared != counts:
        warnings.warn(f"{path}: the header promises {declared} n-grams, but there are {counts}", stacklevel=2)
    for mark in (SENTENCE_START, SENTENCE_END):
        if mark not in vocabulary and mark.upper() in vocabulary:
            vocabulary[vocabulary.index(mark.upper())] = mark
    if SENTENCE_END not in vocabulary:
        warnings.warn(f"{path}: the model has no {SENTENCE_END}, so a sentence ends anywhere at no cost", stacklevel=2)
    return NgramModel(vocabulary, counts, *map(torch.from_numpy, (parents, words, scores, backoffs)))
