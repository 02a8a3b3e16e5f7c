"""Giving a compiled graph words that its language model lacks."""

from typing import NamedTuple

import torch

from fsa.core.fsa import Fsa, PerArc, assemble
from fsa.graphs.additions import with_arcs
from fsa.graphs.lexicon import Lexicon, Spelling
from fsa.graphs.vocabulary import known_words, name_outputs
from ragged import RaggedTensor


def with_words(graph: Fsa, words: list[str], lexicon: Lexicon) -> Fsa:
    """A graph on the CPU with a prefix tree of these words hung from its unigram state. Each costs as if spelled."""
    known = known_words(graph)
    values = graph.aux_labels.values
    outputs = RaggedTensor(graph.aux_labels.shape, values.add(values > len(known), alpha=len(words)))
    per_arc = {**dict(graph.named_tensor_attr()), "aux_labels": outputs}
    graph = assemble(graph._structure, graph.labels, per_arc, dict(graph.named_non_tensor_attr()))
    name_outputs(graph, known + words, hasattr(graph, "unknown_word"))
    tree = _WordTree(graph, lexicon)
    for index, word in enumerate(words, len(known) + 1):
        for spelling, score in lexicon._scored_spellings(word).items():
            tree.add(index, spelling, score)
    return tree.attached()


class _Arc(NamedTuple):
    source: int
    dest: int
    label: int
    score: float = 0.0
    outputs: tuple[int, ...] = ()
    lexicon_score: float = 0.0
    original: int = -1


class _WordTree:
    """The arcs for frames, with a state for the last token and one for the blank at each node."""

    def __init__(self, graph: Fsa, lexicon: Lexicon) -> None:
        self.graph, self.separator = graph, lexicon.separator
        self.first_state = self.next_state = graph.shape[0] - 1  # type: ignore[operator]
        self.arcs: list[_Arc] = []
        self.branches: dict[Spelling, list[_Arc]] = {(): []}  # [prefix] the arcs that leave it, with no source yet
        self.states: dict[Spelling, int] = {}  # [prefix] its token's state; the blank's is the next
        self.exits: dict[int, int] = {}  # [last token of a word] the unigram state in which it is held
        self.unigram_arcs = self._arcs_of(graph.word_starts["unigram"][0])

    def _arcs_of(self, state: int) -> list[_Arc]:
        graph = self.graph
        begin, end = graph._structure.arc_splits[state : state + 2].tolist()
        shares = graph.lexicon_scores[begin:end].tolist() if hasattr(graph, "lexicon_scores") else [0.0] * (end - begin)
        columns = (column[begin:end].tolist() for column in (graph._structure.dests, graph.labels, graph.scores))
        outputs = map(tuple, graph.aux_labels[begin:end].tolist())
        return [_Arc(state, *fields) for fields in zip(*columns, outputs, shares, range(begin, end))]

    def _new_states(self, count: int) -> int:
        self.next_state += count
        return self.next_state - count

    def add(self, word: int, spelling: Spelling, share: float) -> None:
        for size in range(1, len(spelling)):
            if (prefix := spelling[:size]) not in self.states:
                self.states[prefix], self.branches[prefix] = self._new_states(2), []
                self.branches[prefix[:-1]].append(_Arc(-1, self.states[prefix], prefix[-1], self._score(prefix[-1])))
        last, branches = spelling[-1], self.branches[spelling[:-1]]
        if last not in self.exits:
            self.exits[last] = self._new_states(1)
        branches.append(_Arc(-1, self.exits[last], last, self._score(last) + share, (word,), share))
        if last == self.separator and len(spelling) > 1:
            ends = (arc for arc in self.unigram_arcs if arc.label == -1)
            branches += [_Arc(-1, -1, -1, end.score + share, (word,), share) for end in ends]

    def _score(self, token: int) -> float:
        return 0.0 if token == self.separator else -self.graph.unknown_token_cost

    def _leave(self, state: int, held: int | None, arcs: list[_Arc]) -> None:
        self.arcs += [_Arc(state, *arc[1:]) for arc in arcs if arc.label != held]

    def _first_arcs(self, paid: float, closing: tuple[int, ...]) -> list[_Arc]:
        paid -= self.graph.unknown_cost
        return [arc._replace(score=arc.score + paid, outputs=closing + arc.outputs) for arc in self.branches[()]]

    def _hang(self, states: list[int], arcs: list[_Arc]) -> None:
        """A state's loop shows which token it holds. Hubs have none, and the states beside them serve."""
        structure, labels = self.graph._structure, self.graph.labels
        for state in states:
            begin, end = structure.arc_splits[state : state + 2].tolist()
            for held in labels[begin:end][structure.dests[begin:end] == state][:1].tolist():
                self._leave(state, held, arcs)

    def attached(self) -> Fsa:
        graph, starts = self.graph, self.graph.word_starts
        for prefix, state in self.states.items():
            arcs = [*self.branches[prefix], _Arc(-1, state + 1, graph.blank)]
            self.arcs.append(_Arc(state, state, prefix[-1]))
            self._leave(state, prefix[-1], arcs)
            self._leave(state + 1, None, arcs)
        first_arcs = self._first_arcs(0.0, ())
        for token, state in self.exits.items():
            self.arcs.append(_Arc(state, state, token))
            self._leave(state, token, self.unigram_arcs + first_arcs)
        self._leave(0, None, self._first_arcs(starts["start_backoff"], ()))
        self._hang(starts["unigram"], first_arcs)
        if starts["spelling"]:
            self._hang(starts["spelling"], self._first_arcs(0.0, (graph.unknown_word,)))
        result = self._merged()
        result.word_starts = {**starts, "unigram": starts["unigram"] + list(self.exits.values())}
        return result

    def _merged(self) -> Fsa:
        sources, dests, labels, scores, outputs, shares, originals = zip(*self.arcs)
        ints = torch.tensor([sources, dests, labels, originals], dtype=torch.int32, device="cpu")
        floats = torch.tensor([scores, shares], dtype=self.graph.scores.dtype, device="cpu")
        given: dict[str, PerArc] = {"labels": ints[2], "scores": floats[0], "lexicon_scores": floats[1]}
        given["aux_labels"] = RaggedTensor(list(map(list, outputs)), dtype=torch.int32, device="cpu")
        return with_arcs(self.graph, self.next_state - self.first_state, ints[0], ints[1], ints[3], given)
