"""Giving a compiled graph words that its language model lacks."""

from dataclasses import replace
from typing import NamedTuple

import torch

import ragged
from fsa.decoding.additions import with_arcs
from fsa.decoding.graph import DecodingGraph, WordStarts
from fsa.words.lexicon import Lexicon, Spelling
from ragged import RaggedTensor
from ragged.indexes import count_up


def with_words(graph: DecodingGraph, starts: WordStarts, words: list[str], lexicon: Lexicon) -> DecodingGraph:
    """A graph on the CPU with a prefix tree of these words hung from its unigram state. Each costs as if spelled."""
    known = graph.vocabulary.known_words()
    assert isinstance(graph.outputs, RaggedTensor)
    labels = graph.outputs.values
    outputs = graph.outputs.with_values(labels.add(labels > len(known), alpha=len(words)))
    vocabulary = graph.vocabulary.numbering(known + words, graph.vocabulary.is_open)
    tree = _WordTree(replace(graph, outputs=outputs, vocabulary=vocabulary), starts, lexicon)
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

    def __init__(self, graph: DecodingGraph, starts: WordStarts, lexicon: Lexicon) -> None:
        self.graph, self.starts, self.separator = graph, starts, lexicon.separator
        self.word_cost, self.token_cost = graph.vocabulary.unknown_costs
        self.first_state = self.next_state = starts.num_states - 1
        self.arcs: list[_Arc] = []
        self.branches: dict[Spelling, list[_Arc]] = {(): []}  # [prefix] the arcs that leave it, with no source yet
        self.states: dict[Spelling, int] = {}  # [prefix] its token's state; the blank's is the next
        self.exits: dict[int, int] = {}  # [last token of a word] the unigram state in which it is held
        self.unigram_arcs = self._arcs_of(starts.unigram[0])

    def _arcs_of(self, state: int) -> list[_Arc]:
        graph, acceptor = self.graph, self.graph.acceptor
        begin, end = acceptor._structure.arc_splits[state : state + 2].tolist()
        shares = [0.0] * (end - begin) if graph.lexicon_scores is None else graph.lexicon_scores[begin:end].tolist()
        columns = (each[begin:end].tolist() for each in (acceptor._structure.dests, acceptor.labels, acceptor.scores))
        outputs = map(tuple, graph.outputs[begin:end].tolist())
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
        return 0.0 if token == self.separator else -self.token_cost

    def _leave(self, state: int, held: int | None, arcs: list[_Arc]) -> None:
        self.arcs += [_Arc(state, *arc[1:]) for arc in arcs if arc.label != held]

    def _first_arcs(self, paid: float, closing: tuple[int, ...]) -> list[_Arc]:
        paid -= self.word_cost
        return [arc._replace(score=arc.score + paid, outputs=closing + arc.outputs) for arc in self.branches[()]]

    def _hang(self, states: list[int], arcs: list[_Arc]) -> None:
        """A state's loop shows which token it holds. Hubs have none, and the states beside them serve."""
        structure, labels = self.graph.acceptor._structure, self.graph.acceptor.labels
        for state in states:
            begin, end = structure.arc_splits[state : state + 2].tolist()
            for held in labels[begin:end][structure.dests[begin:end] == state][:1].tolist():
                self._leave(state, held, arcs)

    def attached(self) -> DecodingGraph:
        vocabulary, starts = self.graph.vocabulary, self.starts
        for prefix, state in self.states.items():
            arcs = [*self.branches[prefix], _Arc(-1, state + 1, vocabulary.blank)]
            self.arcs.append(_Arc(state, state, prefix[-1]))
            self._leave(state, prefix[-1], arcs)
            self._leave(state + 1, None, arcs)
        first_arcs = self._first_arcs(0.0, ())
        for token, state in self.exits.items():
            self.arcs.append(_Arc(state, state, token))
            self._leave(state, token, self.unigram_arcs + first_arcs)
        self._leave(0, None, self._first_arcs(starts.start_backoff, ()))
        self._hang(starts.unigram, first_arcs)
        if starts.spelling:
            self._hang(starts.spelling, self._first_arcs(0.0, (vocabulary.unknown_word,)))
        return replace(self._merged(), word_starts=starts._replace(unigram=[*starts.unigram, *self.exits.values()]))

    def _merged(self) -> DecodingGraph:
        sources, dests, labels, scores, outputs, shares, originals = zip(*self.arcs)
        columns = torch.tensor([sources, dests, originals, labels], dtype=torch.int32, device="cpu")
        graph, added = with_arcs(self.graph, self.next_state - self.first_state, *columns)
        graph.acceptor.scores[added] = graph.acceptor.scores.new_tensor(scores)
        if graph.lexicon_scores is not None:
            graph.lexicon_scores[added] = graph.lexicon_scores.new_tensor(shares)
        assert isinstance(graph.outputs, RaggedTensor)
        rows = count_up(len(graph.outputs), added.device)  # [arc] -> its row among the old outputs and then the new
        rows[added] = len(rows) + count_up(len(added), added.device)
        new_outputs = RaggedTensor(list(map(list, outputs)), dtype=torch.int32, device="cpu")
        return replace(graph, outputs=ragged.cat([graph.outputs, new_outputs], 0)[rows])
