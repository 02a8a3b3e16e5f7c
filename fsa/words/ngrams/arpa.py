"""ARPA files, read and written a block at a time."""

import warnings
from collections.abc import Callable
from typing import BinaryIO

from fsa.core.files import FilePath, Source, opened, split_fields
from fsa.words.ngrams.model import SENTENCE_END, NgramModel, with_usual_marks
from fsa.words.ngrams.trie import Trie
from ragged import _native

_LINES_IN_A_BLOCK = 1 << 16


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


def write_arpa(lm: NgramModel, file: BinaryIO, advance: Callable[[float], object]) -> None:
    trie = lm._trie
    if spaced := [word for word in lm.vocabulary if split_fields(word) != [word]]:
        raise ValueError(f"the word {spaced[0]!r} is empty or has white space, so an ARPA file cannot hold it")
    writer, fields = _native.ArpaWriter(lm.vocabulary), trie.host_fields()
    header = "".join(f"ngram {length}={count}\n" for length, count in enumerate(trie.counts(), 1))
    file.write(f"\\data\\\n{header}".encode())
    for length in range(1, trie.order + 1):
        file.write(f"\n\\{length}-grams:\n".encode())
        nodes = trie.nodes(length)
        for begin in range(nodes.start, nodes.stop, _LINES_IN_A_BLOCK):
            end = min(begin + _LINES_IN_A_BLOCK, nodes.stop)
            file.write(writer.lines(fields, length, begin, end))
            advance((end - begin) / len(trie.words))
    file.write(b"\n\\end\\\n")
