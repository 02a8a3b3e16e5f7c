"""Decoding an utterance as it is spoken."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from fsa.core.emissions import check_frames
from fsa.core.fsa import Fsa
from fsa.decoding.result import Decoding
from fsa.decoding.vocabulary import Vocabulary
from fsa.search.stream import SearchStream
from ragged import RaggedTensor
from ragged.indexes import gather
from ragged.launch import eager


class PartialResult(NamedTuple):
    """The words of a stream after one more chunk."""

    settled: list[str]  # The words that have become certain with this chunk. They are never revised.
    tentative: list[str]  # The best guess at all those after them.


class DecoderStream:
    """What `Decoder.stream` returns. A chunk costs the same however long the stream has run."""

    def __init__(
        self, search: SearchStream, graph: Fsa, vocabulary: Vocabulary, results: Callable[[Fsa], list[Decoding]]
    ) -> None:
        self._search, self._graph, self._vocabulary, self._results = search, graph, vocabulary, results
        self._has_frames = False
        self._settled: list[str] = []
        self._tentative: list[str] = []
        self._pieces: list[int] = []  # Settled tokens of a spelled word that has not ended.

    @property
    def words(self) -> list[str]:
        """The best words so far, from the beginning."""
        return [*self._settled, *self._tentative]

    @eager
    @torch.no_grad()
    def feed(self, log_probs: Tensor | None = None, *, final: bool = False) -> PartialResult:
        """Take the next [frame][class] log-probabilities, if any. `final` ends the utterance, and settles it."""
        if log_probs is not None:
            if not self._has_frames and log_probs.ndim == 2 and log_probs.is_floating_point():
                check_frames(log_probs, "log_probs")  # The first chunk stands for the rest.
            self._search.feed(log_probs.to(self._graph.device))
            self._has_frames |= len(log_probs) > 0
        settled_arcs, tentative_arcs = self._search.partial(final)
        settled = self._read(settled_arcs, self._pieces)
        self._settled += settled
        self._tentative = self._read(tentative_arcs, list(self._pieces))
        return PartialResult(settled, list(self._tentative))

    def _read(self, arcs: Tensor, pieces: list[int]) -> list[str]:
        aux_labels = self._graph.aux_labels
        labels = aux_labels[arcs].values if isinstance(aux_labels, RaggedTensor) else gather(aux_labels, arcs)
        return self._vocabulary.read(labels.tolist(), pieces)

    @eager
    @torch.no_grad()
    def finish(self) -> Decoding:
        """End the utterance, with the result that decoding it whole would give. It needs `keep_lattice`."""
        (decoding,) = self._results(self._search.finish())
        self._settled, self._tentative = list(decoding.words), []
        return decoding
