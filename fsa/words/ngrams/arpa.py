"""ARPA files, read and written a block at a time."""

import warnings

from fsa.core.files import FilePath, Source, opened
from fsa.words.ngrams.model import SENTENCE_END, NgramModel, with_usual_marks
from fsa.words.ngrams.trie import Trie
from ragged import _native


def read_arpa(path: FilePath) -> NgramModel:
    """The model in the ARPA file at `path`, of any order, plain or compressed. `load_lm` also opens other formats."""
    with opened(path) as source:
        return parse_arpa(source)


def parse_arpa(source: Source) -> NgramModel:
    parser = _native.ArpaParser()
    for lines, is_last in source.text_blocks():
        parser.read(lines, is_last)
    trie, vocabulary, listed = Trie.built(parser), with_usual_marks(parser.vocabulary), parser.counts
    counts = [count - repeats for count, repeats in zip(listed, parser.repeats)]
    doubts = []
    if parser.declared_counts and parser.declared_counts not in (listed, counts):
        doubts.append(f"the header promises {parser.declared_counts} n-grams, but there are {listed}")
    if repeats := sum(parser.repeats):
        example = " ".join(vocabulary[word] for word in parser.first_repeat)
        doubts.append(f"{repeats} of the lines repeat an n-gram, such as {example!r}; its first line is kept")
    if SENTENCE_END not in vocabulary:
        doubts.append(f"the model has no {SENTENCE_END}, so a sentence ends anywhere at no cost")
    for doubt in doubts:
        warnings.warn(f"{source.path}: {doubt}", stacklevel=3)
    return NgramModel(vocabulary, counts, trie)
