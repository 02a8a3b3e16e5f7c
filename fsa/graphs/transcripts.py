"""Transcripts, with alternatives and wildcards, as acceptors of tokens."""

import itertools
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch

from fsa.algorithms.determinize import determinize
from fsa.algorithms.remove_epsilon import remove_epsilon
from fsa.core.files import split_words
from fsa.core.fsa import Fsa, assemble
from fsa.core.structure import Structure
from fsa.graphs.lexicon import Lexicon
from fsa.graphs.topology import CTC_KINDS, Topology
from ragged import RaggedTensor
from ragged.indexes import splits_from_ids

Transcripts = Sequence[Any] | RaggedTensor
# The token sequences that may stand at one place, each with its log-probability.
Spellings = dict[tuple[int, ...], float]


def _best_of(choices: Iterable[tuple[tuple[int, ...], float]]) -> Spellings:
    """In order of tokens, and for each the last score, which is the highest."""
    return dict(sorted(choices))


def _joined(places: Iterable[Spellings]) -> Spellings:
    """One spelling from each place, in every way."""
    ways = itertools.product(*(place.items() for place in places))
    return _best_of((sum((ids for ids, _ in way), ()), sum(score for _, score in way)) for way in ways)


class _Speller:
    """Turns the items of transcripts into tokens, as graphs over tokens number them."""

    def __init__(self, topology: Topology, lexicon: Lexicon | None) -> None:
        if not isinstance(topology, Topology):
            raise TypeError(f"topology must be a Topology, not {type(topology).__name__}")
        if not isinstance(lexicon, Lexicon | None):
            raise TypeError(f"lexicon must be a Lexicon, not {type(lexicon).__name__}")
        # A lexicon whose blank is 0 numbers its tokens as graphs do, and so suits any blank.
        if lexicon is not None and topology.kind in CTC_KINDS and lexicon.blank not in (0, topology.blank):
            raise ValueError(
                f"the lexicon's blank is {lexicon.blank}, but the topology's is {topology.blank}; "
                "see Topology.for_lexicon"
            )
        self.topology, self.lexicon = topology, lexicon
        self.pauses: list[Spellings] = []  # The place, if any, at the start and after each word.
        if lexicon is not None and lexicon.silence is not None:
            pause = {(): 0.0, (lexicon.silence,): -lexicon.silence_cost}
            self.pauses.append(self._numbered(pause, lexicon.blank, "the lexicon's silence"))

    def places(self, transcript: Any) -> list[Spellings | None]:
        """None stands for a wildcard."""
        items = self._split(transcript) if isinstance(transcript, str) else transcript
        return [*self.pauses, *(None if item is ... else self._spellings(item) for item in items)]

    def _split(self, text: str) -> list[str]:
        return split_words(text, lambda word: self.lexicon is not None and self.lexicon._scored_spellings(word))

    def _spellings(self, item: Any) -> Spellings:
        if isinstance(item, (set, frozenset)):
            if not item:
                raise ValueError("a set of alternatives is empty")
            return _best_of(spelling for choice in item for spelling in self._phrase(choice).items())
        return self._word(item) if isinstance(item, str) else {(self._token(item),): 0.0}

    def _phrase(self, choice: Any) -> Spellings:
        items = self._split(choice) if isinstance(choice, str) else choice if isinstance(choice, tuple) else [choice]
        return _joined(map(self._spellings, items))

    def _word(self, word: str) -> Spellings:
        if self.lexicon is None:
            raise ValueError(f"the word {word!r} needs a lexicon")
        if not (spellings := self.lexicon._scored_spellings(word)):
            raise ValueError(f"the word {word!r} is not in the lexicon")
        spellings = self._numbered(spellings, self.lexicon.blank, f"the word {word!r}")
        return _joined([spellings, *self.pauses]) if self.pauses else spellings

    def _numbered(self, spellings: Spellings, blank: int, owner: str) -> Spellings:
        """A lexicon's spellings, with token 0 under the number of its `blank`."""
        numbered = {tuple(token or blank for token in ids): score for ids, score in spellings.items()}
        if (highest := max(itertools.chain(*numbered))) > self.topology.max_token:
            raise ValueError(f"{owner} uses token {highest}, but max_token is {self.topology.max_token}")
        return numbered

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
    """A batch on the CPU with no epsilons, and the best path of each token sequence that a transcript allows."""
    arcs: list[tuple[int, int, int]] = []  # Source across the batch, destination within its acceptor, token.
    scores: list[float] = []
    state_splits = [0]
    for places in spelled(transcripts, topology, lexicon):
        own, start = sorted(_arcs_of(places, topology.max_token)), state_splits[-1]
        arcs += [(start + source, dest, token) for source, dest, token, _ in own]
        scores += [arc[3] for arc in own]
        state_splits.append(start + own[-1][1] + 1)
    columns = torch.tensor(arcs, dtype=torch.int32, device="cpu").view(-1, 3).t()
    sources, dests, labels = (column.contiguous() for column in columns)
    structure = Structure.of(sources.new_tensor(state_splits), splits_from_ids(sources, state_splits[-1]), dests)
    acceptors = assemble(structure, labels, {"scores": torch.tensor(scores, dtype=torch.float32, device="cpu")}, {})
    return determinize(remove_epsilon(acceptors))


def _arcs_of(places: list[Spellings | None], max_token: int) -> list[tuple[int, int, int, float]]:
    """(source, destination, token, score). The final arc has the highest source and destination."""
    arcs, state = [], 0  # `state` is the highest so far.
    for spellings in places:
        if spellings is None:
            arcs += [(state, state, token, 0.0) for token in range(1, max_token + 1)]
            continue
        free, end = state + 1, state + 1 + sum(len(tokens[1:]) for tokens in spellings)
        for tokens, score in spellings.items():
            path = [state, *range(free, free + len(tokens) - 1), end]
            arcs += zip(path, path[1:], tokens or (0,), itertools.chain([score], itertools.repeat(0.0)))
            free += len(path) - 2
        state = end
    return [*arcs, (state, state + 1, -1, 0.0)]
