"""The token sequences that transcripts allow, as acceptors."""

import itertools
from collections.abc import Iterable, Iterator

import torch

from fsa.algorithms.determinize import determinize
from fsa.algorithms.remove_epsilon import remove_epsilon
from fsa.core.fsa import Fsa, assemble
from fsa.core.structure import Structure
from fsa.graphs.topology import CTC_KINDS, Topology
from fsa.words.lexicon import Lexicon, Spelling
from fsa.words.tokens import as_label
from fsa.words.transcripts import (
    Alternatives,
    Place,
    Slot,
    Spellings,
    TranscriptReader,
    Transcripts,
    UnknownWord,
    Wildcard,
    listed_transcripts,
)
from ragged.indexes import splits_from_ids


def _best_of(choices: Iterable[tuple[Spelling, float]]) -> Spellings:
    """In order of tokens, and for each the last score, which is the highest."""
    return dict(sorted(choices))


def _flattened(place: Place) -> Spellings:
    """Every sequence of tokens that may fill a place."""
    if isinstance(place, Slot):
        return {(): 0.0, **place.spellings} if place.optional else place.spellings
    if not isinstance(place, Alternatives):
        raise TypeError("a wildcard cannot be among alternatives")
    ways = (way for branch in place.branches for way in itertools.product(*(_flattened(p).items() for p in branch)))
    return _best_of((sum((tokens for tokens, _ in way), ()), sum(score for _, score in way)) for way in ways)


def spelled(transcripts: Transcripts, topology: Topology, lexicon: Lexicon | None) -> Iterator[list[Spellings | None]]:
    """[transcript][place] what may stand there, as graphs over tokens number them; None is a wildcard."""
    # A lexicon whose blank is 0 numbers its tokens as graphs do, and so suits any blank.
    if lexicon is not None and topology.kind in CTC_KINDS and lexicon.blank not in (0, topology.blank):
        raise ValueError(
            f"the lexicon's blank is {lexicon.blank}, but the topology's is {topology.blank}; see Topology.for_lexicon"
        )
    blank = topology.blank or (0 if lexicon is None else lexicon.blank)

    def check_token(token: int, _: str) -> None:
        if token == topology.blank or not 0 <= token <= topology.max_token:
            raise ValueError(f"{token} is not a token: they are from 0 to {topology.max_token}, less {topology.blank}")

    def check_spelling(tokens: Iterable[int], owner: str) -> None:
        if (highest := max(as_label(token, blank) for token in tokens)) > topology.max_token:
            raise ValueError(f"{owner} uses token {highest}, but max_token is {topology.max_token}")

    def numbered(spellings: Spellings) -> Spellings:
        return {tuple(as_label(token, blank) for token in tokens): score for tokens, score in spellings.items()}

    reader = TranscriptReader(lexicon, check_token, check_spelling)
    for i, transcript in enumerate(listed_transcripts(transcripts)):
        try:
            places = reader.read(transcript, f"transcripts[{i}]").places
        except UnknownWord as error:
            raise ValueError(f"transcripts[{i}]: {error}") from None
        yield [None if isinstance(place, Wildcard) else numbered(_flattened(place)) for place in places]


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
