"""The ids that a compiled graph puts out: its words, and then the parts of spelled words."""

from collections.abc import Iterable, Sequence

from fsa.core.fsa import Fsa
from fsa.core.symbols import SymbolTable
from fsa.graphs.tokens import WORD_PIECE_MARK, in_case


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
    return [table._id2sym[index] for index in range(1, getattr(graph, "unknown_word", len(table)))]


def words_of(graph: Fsa, ids: Iterable[int]) -> list[str]:
    """The words of one path through a graph or its lattice, with spelled words joined, in the model's case."""
    first_piece = getattr(graph, "first_piece", None)
    words: list[str] = []
    spelled = ""
    for index in ids:
        if first_piece is not None and index >= first_piece:
            spelled += in_case(graph.labels_sym[index - first_piece].replace(WORD_PIECE_MARK, " "), graph.word_case)
        elif index == getattr(graph, "unknown_word", None):
            words, spelled = words + spelled.split(), ""
        else:
            words.append(graph.aux_labels_sym[index])
    return words + spelled.split()  # A partial path may stop within a word.
