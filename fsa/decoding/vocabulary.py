"""What a decoding graph's labels mean. docs/graphs.md lists the attributes that say so."""

from collections.abc import Iterable, Sequence

from fsa.core.attribute_store import PerArc, label_attribute
from fsa.core.fsa import Fsa
from fsa.core.symbols import SymbolTable
from fsa.graphs.checks import check_attributes
from fsa.graphs.hlg import UNKNOWN_COST, UNKNOWN_TOKEN_COST
from fsa.graphs.tokens import WORD_ENDS, WORD_PIECE_MARK, in_case
from ragged import RaggedTensor
from ragged.indexes import MAX_ELEMENTS, as_ints

_GRAPH_VERSION = 1
_NO_LABEL = -2


def word_labels(graph: Fsa) -> PerArc:
    """A graph's `aux_labels`, as int32."""
    if not (hasattr(graph, "aux_labels") and isinstance(getattr(graph, "aux_labels_sym", None), SymbolTable)):
        raise ValueError("the graph has no words; it needs aux_labels and aux_labels_sym")
    labels = label_attribute(graph, "aux_labels")
    if not isinstance(labels, RaggedTensor):
        return as_ints(labels, "aux_labels")
    if labels.num_axes != 2:
        raise ValueError(f"aux_labels must have one row of words for each arc, not {labels.num_axes} axes")
    return labels.with_values(as_ints(labels.values, "aux_labels"))


class Vocabulary:
    def __init__(self, graph: Fsa) -> None:
        labels = word_labels(graph)
        if isinstance(version := getattr(graph, "graph_version", 0), int) and version > _GRAPH_VERSION:
            raise ValueError(f"the graph was compiled in version {version}; upgrade ragged-fsa to decode with it")
        check_attributes(graph)
        self.words: SymbolTable = graph.aux_labels_sym
        self.tokens: SymbolTable = getattr(graph, "labels_sym", SymbolTable())
        self.blank: int = getattr(graph, "blank", 0)
        separators = [self.tokens[name] for name in WORD_ENDS if name in self.tokens]
        self.silent_tokens: list[int] = getattr(graph, "silent_tokens", separators)
        # In other graphs a word's label may stand anywhere within it.
        self.marks_word_ends = version > 0
        self.unknown_word: int = getattr(graph, "unknown_word", _NO_LABEL)
        self.first_piece: int = getattr(graph, "first_piece", MAX_ELEMENTS)
        # For rescoring: of a word, and of each token.
        # A graph with no language model spells for nothing, and a closed one names no price.
        costs = getattr(graph, "unknown_cost", 0), getattr(graph, "unknown_token_cost", 0)
        self.unknown_costs: tuple[float, float] = costs if any(costs) else (UNKNOWN_COST, UNKNOWN_TOKEN_COST)
        labels = labels.values if isinstance(labels, RaggedTensor) else labels
        if labels.numel() and (highest := int(labels.max())) > 0:
            self.word(highest)  # A table of another graph's is better found now than for each utterance.
        self._word_case: str = getattr(graph, "word_case", "")

    def word(self, label: int) -> str:
        if label not in self.words:
            raise ValueError(f"the graph has the word id {label}, which its aux_labels_sym lacks")
        return str(self.words[label])

    def id_of(self, word: str) -> int | None:
        label = self.words._sym2id.get(word, 0)
        return label if 0 < label < self.first_piece and label != self.unknown_word else None

    def token(self, label: int) -> str:
        return str(self.tokens._id2sym.get(label, label))

    def spelled(self, tokens: Sequence[int]) -> str:
        """The word that these tokens make, in the case of the other words. A lone word-piece mark makes none."""
        text = "".join(map(self.token, tokens))
        return in_case(text.replace(WORD_PIECE_MARK, ""), self._word_case)

    def read(self, labels: Iterable[int], pieces: list[int]) -> list[str]:
        """The words of some aux labels. `pieces` holds the tokens of an unfinished word, before and after."""
        words = []
        for label in labels:
            if label >= self.first_piece:
                pieces.append(label - self.first_piece)
            elif label > 0:
                words.append(self.spelled(pieces) if label == self.unknown_word else self.word(label))
                pieces.clear()
        return list(filter(None, words))
