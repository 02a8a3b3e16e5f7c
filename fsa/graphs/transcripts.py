"""Transcripts, with alternatives and wildcards, as acceptors of tokens."""

import itertools
import operator
from collections.abc import Iterator, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import torch

from fsa.algorithms.determinize import determinize
from fsa.algorithms.remove_epsilon import remove_epsilon
from fsa.core.fsa import Fsa, assemble
from fsa.core.structure import Structure
from fsa.graphs.lexicon import Lexicon
from fsa.graphs.topology import Topology
from ragged import RaggedTensor
from ragged.indexes import splits_from_ids

Transcripts = Sequence[Any] | RaggedTensor
Spellings = list[tuple[int, ...]]  # The distinct token sequences that may stand at one place.

_SPELLINGS: WeakKeyDictionary[Lexicon, dict[str, Spellings]] = WeakKeyDictionary()


class _Speller:
    """Turns the items of transcripts into tokens, as graphs over tokens number them."""

    def __init__(self, topology: Topology, lexicon: Lexicon | None) -> None:
        if not isinstance(topology, Topology):
            raise TypeError(f"topology must be a Topology, not {type(topology).__name__}")
        if not isinstance(lexicon, Lexicon | None):
            raise TypeError(f"lexicon must be a Lexicon, not {type(lexicon).__name__}")
        if lexicon is not None and lexicon not in _SPELLINGS:
            words: dict[str, Spellings] = {}
            for word, tokens in lexicon._entries:
                words.setdefault(word, []).append(tokens)
            _SPELLINGS[lexicon] = words
        self.topology, self.words = topology, None if lexicon is None else _SPELLINGS[lexicon]

    def places(self, transcript: Any) -> list[Spellings | None]:
        """None stands for a wildcard."""
        items = transcript.split() if isinstance(transcript, str) else transcript
        return [None if item is ... else self._spellings(item) for item in items]

    def _spellings(self, item: Any) -> Spellings:
        if isinstance(item, (set, frozenset)):
            if not item:
                raise ValueError("a set of alternatives is empty")
            return sorted({spelling for choice in item for spelling in self._phrase(choice)})
        return self._word(item) if isinstance(item, str) else [(self._token(item),)]

    def _phrase(self, choice: Any) -> Iterator[tuple[int, ...]]:
        items = choice.split() if isinstance(choice, str) else choice if isinstance(choice, tuple) else [choice]
        return (sum(parts, ()) for parts in itertools.product(*map(self._spellings, items)))

    def _word(self, word: str) -> Spellings:
        if self.words is None:
            raise ValueError(f"the word {word!r} needs a lexicon")
        if word not in self.words:
            raise ValueError(f"the word {word!r} is not in the lexicon")
        if (highest := max(map(max, self.words[word]))) > self.topology.max_token:
            raise ValueError(f"the word {word!r} uses token {highest}, but max_token is {self.topology.max_token}")
        return self.words[word]

    def _token(self, item: Any) -> int:
        token, topology = operator.index(item), self.topology
        if token == topology.blank or not 0 <= token <= topology.max_token:
            raise ValueError(f"{token} is not a token: they are from 0 to {topology.max_token}, less {topology.blank}")
        return token or topology.blank


def spelled(transcripts: Transcripts, topology: Topology, lexicon: Lexicon | None) -> Iterator[list[Spellings | None]]:
    """[transcript][place] what may stand there; None is a wildcard."""
    speller = _Speller(topology, lexicon)
    if isinstance(transcripts, str):
        raise TypeError("transcripts must be a list of transcripts, not one string")
    for i, transcript in enumerate(transcripts.tolist() if isinstance(transcripts, RaggedTensor) else transcripts):
        try:
            places = speller.places(transcript)
        except (TypeError, ValueError) as error:
            raise type(error)(f"transcripts[{i}]: {error}") from None
        yield places


def token_acceptors(transcripts: Transcripts, topology: Topology, lexicon: Lexicon | None) -> Fsa:
    """A batch on the CPU with no epsilons, and one path for each token sequence that a transcript allows."""
    arcs: list[tuple[int, int, int]] = []  # Source across the batch, destination within its acceptor, token.
    state_splits = [0]
    for places in spelled(transcripts, topology, lexicon):
        own, start = _arcs_of(places, topology.max_token), state_splits[-1]
        arcs += [(start + source, dest, token) for source, dest, token in sorted(own)]
        state_splits.append(start + own[-1][1] + 1)
    columns = torch.tensor(arcs, dtype=torch.int32, device="cpu").view(-1, 3).t()
    sources, dests, labels = (column.contiguous() for column in columns)
    structure = Structure.of(sources.new_tensor(state_splits), splits_from_ids(sources, state_splits[-1]), dests)
    acceptors = assemble(structure, labels, {"scores": torch.zeros_like(labels, dtype=torch.float32)}, {})
    return determinize(remove_epsilon(acceptors))


def _arcs_of(places: list[Spellings | None], max_token: int) -> list[tuple[int, int, int]]:
    """(source, destination, token), ending with the final arc."""
    arcs, state = [], 0  # `state` is the highest so far.
    for spellings in places:
        if spellings is None:
            arcs += [(state, state, token) for token in range(1, max_token + 1)]
            continue
        free, end = state + 1, state + 1 + sum(len(tokens[1:]) for tokens in spellings)
        for tokens in spellings:
            path = [state, *range(free, free + len(tokens) - 1), end]
            arcs += zip(path, path[1:], tokens or (0,))
            free += len(path) - 2
        state = end
    return [*arcs, (state, state + 1, -1)]
