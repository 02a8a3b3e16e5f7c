"""Favouring listed words and phrases in a compiled graph."""

from collections.abc import Mapping

import torch

from fsa.algorithms.host import to_host
from fsa.core.files import split_words
from fsa.core.fsa import Fsa, assemble
from fsa.graphs.additions import with_arcs
from fsa.graphs.checks import check_attributes
from fsa.graphs.hlg import NO_TOKEN
from fsa.graphs.lexicon import Lexicon, checked_cost, unpacked_lexicon
from fsa.graphs.new_words import with_words
from fsa.graphs.vocabulary import known_words
from ragged import RaggedTensor, _native
from ragged.indexes import gather, true_positions
from ragged.launch import eager

Phrase = tuple[str, ...]


class BadPhrase(ValueError):
    """Its arguments are the phrase, as it was given, and the cause."""

    def __str__(self) -> str:
        return "cannot boost {!r}: {}".format(*self.args)


@eager
def boosted(graph: Fsa, phrases: Mapping[str, float]) -> Fsa:
    """A copy of a graph from `compile_hlg`, in which each word or phrase gains its number of nats.

    The gain is in the attribute `boost_scores`, which a search adds to the scaled `scores`. Part of it
    is lent with each token, so that the phrase survives the beam. Words that the graph lacks are added,
    at the cost of spelling them. Of two phrases that overlap in part, only one gains.
    """
    lexicon = unpacked_lexicon(graph)
    _check_graph(graph)
    bonuses, new_words = _resolved(phrases, known_words(graph), lexicon)
    device, graph = graph.device, graph.to("cpu")
    if new_words:
        graph = with_words(graph, new_words, lexicon)
    graph = _with_phrase_paths(_with_word_bonuses(graph, bonuses), bonuses, lexicon)
    graph.word_starts = {**graph.word_starts, "num_states": graph.shape[0]}
    return graph.to(device)


def _check_graph(graph: Fsa) -> None:
    check_attributes(graph, "aux_labels", "word_starts", "silent_tokens", "unknown_cost", "unknown_token_cost")
    starts = graph.word_starts
    states = [*starts["unigram"], *starts["spelling"]]
    is_whole = graph.shape == (starts["num_states"], None) and isinstance(graph.aux_labels, RaggedTensor)
    is_whole = is_whole and graph.aux_labels.dtype == torch.int32
    is_whole = is_whole and (hasattr(graph, "unknown_word") or not starts["spelling"])
    if not (is_whole and starts["unigram"] and max(states) < starts["num_states"] - 1):
        raise ValueError(
            "only a graph as compile_hlg made it can be boosted, not a batch, a lattice or a rewritten one"
        )


def _resolved(
    phrases: Mapping[str, float], known: list[str], lexicon: Lexicon
) -> tuple[dict[Phrase, float], list[str]]:
    """The phrases in the graph's own case, and the words that it lacks."""
    if not isinstance(phrases, Mapping) or not all(isinstance(phrase, str) for phrase in phrases):
        raise TypeError("phrases must map each word or phrase, as a string, to its bonus")
    exact, folded = set(known), {word.casefold(): word for word in known}
    bonuses: dict[Phrase, float] = {}
    for text, bonus in phrases.items():
        bonus = checked_cost(bonus, f"the boost of {text!r}")
        if not (words := split_words(text, lambda word: word in exact or lexicon._scored_spellings(word))):
            raise BadPhrase(text, "it has no words")
        phrase = tuple(word if word in exact else folded.setdefault(word.casefold(), word) for word in words)
        for word in phrase:
            if word == "<eps>" or not lexicon._scored_spellings(word):
                cause = "cannot be spelled in the tokens" if lexicon._writes_words else "is not in the lexicon"
                raise BadPhrase(text, f"the word {word!r} {cause}")
        bonuses[phrase] = max(bonus, bonuses.get(phrase, 0.0))
    return bonuses, [word for word in folded.values() if word not in exact]


def _with_word_bonuses(graph: Fsa, bonuses: dict[Phrase, float]) -> Fsa:
    """A single word gains on each arc that ends it, whatever its context. The other columns are shared."""
    table, outputs = graph.aux_labels_sym, graph.aux_labels
    by_word = torch.zeros(len(table) + 2, dtype=graph.scores.dtype, device="cpu")
    for phrase, bonus in bonuses.items():
        if len(phrase) == 1:
            by_word[table[phrase[0]]] = bonus
    gains = gather(by_word, outputs.values.clamp(0, len(table) + 1))
    gaining = true_positions(gains)
    arcs = torch.searchsorted(outputs.shape.row_splits(1), gaining, right=True) - 1
    scores = torch.zeros_like(graph.scores).add_(getattr(graph, "boost_scores", 0))
    per_arc = {**dict(graph.named_tensor_attr()), "boost_scores": scores.index_add_(0, arcs, gains[gaining])}
    return assemble(graph._structure, graph.labels, per_arc, dict(graph.named_non_tensor_attr()))


def _with_phrase_paths(graph: Fsa, bonuses: dict[Phrase, float], lexicon: Lexicon) -> Fsa:
    tree = _PhraseTree(graph, lexicon)
    for phrase, bonus in bonuses.items():
        # A copied path misses the copies of shorter phrases within it, so it carries their bonuses.
        parts = (phrase[begin:end] for begin in range(len(phrase)) for end in range(begin + 2, len(phrase) + 1))
        tree.add(phrase, bonus, sum(bonuses.get(part, 0.0) for part in parts))
    num_states, *columns = _native.phrase_paths(
        to_host(graph._structure, graph.labels),
        graph.aux_labels.shape.row_splits(1).numpy(),
        graph.aux_labels.values.contiguous().numpy(),
        graph.blank,
        NO_TOKEN if lexicon.separator is None else lexicon.separator,
        getattr(graph, "unknown_word", 0),
        graph.silent_tokens,
        _native.PhraseTree(tree.children, tree.advances, tree.bonuses, tree.pauses, tree.after_first_word),
        [0, *graph.word_starts["unigram"], *graph.word_starts["spelling"]],
    )
    sources, dests, originals, gains = map(torch.from_numpy, columns)
    given = {"boost_scores": gather(graph.boost_scores, originals) + gains}
    return with_arcs(graph, num_states, sources, dests, originals, given)


class _PhraseTree:
    """As in cuda/host/phrase_paths.h. The spellings of one word meet again at its end."""

    def __init__(self, graph: Fsa, lexicon: Lexicon) -> None:
        self.ids, self.lexicon = graph.aux_labels_sym, lexicon
        self.children: dict[tuple[int, int, int], int] = {}
        self.word_ends: dict[tuple[int, int], int] = {}  # (node, word) -> node
        self.advances, self.bonuses, self.pauses = [0.0], [-1.0], [False]
        self.after_first_word = [0] * (len(self.ids) + 1)

    def _node(self, known: int | None, advance: float) -> int:
        if known is None:
            known = len(self.advances)
            self.advances.append(0.0)
            self.bonuses.append(-1.0)
            self.pauses.append(False)
        self.advances[known] = max(self.advances[known], advance)
        return known

    def add(self, phrase: Phrase, lent: float, kept: float) -> None:
        """A path is lent an even share for each word, and within that for each token."""
        start, share = 0, lent / len(phrase)
        for i, word in enumerate(phrase):
            index = self.ids[word]
            # A phrase settles up at its end, so nothing stays lent to a longer one that goes on from there.
            end = self._node(self.word_ends.get((start, index)), share * (i + 1) * (i + 1 < len(phrase)))
            self.word_ends[start, index], self.pauses[end] = end, True
            for spelling in self.lexicon._scored_spellings(word):
                node = start
                for depth, token in enumerate(spelling[:-1], 1):
                    edge = (node, token, 0)
                    node = self.children[edge] = self._node(
                        self.children.get(edge), share * (i + depth / len(spelling))
                    )
                self.children[node, spelling[-1], index] = end
            if i == 0 and len(phrase) > 1:
                self.after_first_word[index] = end
            start = end
        self.bonuses[start] = kept
