"""The ids that a compiled graph puts out: its words, and then the parts of spelled words."""

from collections.abc import Sequence
from typing import Any

from fsa.core.fsa import Fsa
from fsa.core.symbols import SymbolTable


def name_outputs(graph: Fsa, words: Sequence[str], is_open: bool) -> None:
    """Number the words from 1. In an open vocabulary, `unknown_word` and a piece for each token follow."""
    names = dict(enumerate(words, 1))
    if is_open:
        graph.unknown_word, graph.first_piece = len(words) + 1, len(words) + 2
        extra = {graph.first_piece + token: f"<piece:{name}>" for token, name in graph.labels_sym._id2sym.items()}
        taken = set(words)
        for index, name in {graph.unknown_word: "<unk>", **extra}.items():
            while name in taken:
                name += "'"
            names[index] = name
    graph.aux_labels_sym = SymbolTable(names)


def known_words(graph: Fsa) -> list[str]:
    """In order of id, from 1."""
    table = graph.aux_labels_sym
    end = getattr(graph, "unknown_word", len(table))
    words: list[Any] = [table._id2sym.get(index) for index in range(1, min(end, len(table) + 1))]
    if not all(isinstance(word, str) and table._sym2id.get(word) == i for i, word in enumerate(words, 1)):
        raise ValueError(f"the graph is damaged: its aux_labels_sym must name each id from 1 to {end - 1} differently")
    return words
