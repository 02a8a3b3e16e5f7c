"""Decoding an utterance as it is spoken."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fsa.core.dense import as_frames
from fsa.core.emissions import check_frames, warn_of_extra_classes
from fsa.core.fsa import Fsa
from fsa.decoding.frame_lattices import Steps
from fsa.decoding.pauses import PauseGate
from fsa.decoding.rejection import Heard, judged
from fsa.decoding.result import Decoding
from fsa.search.collected import Collected
from fsa.search.stream import SearchStream
from fsa.words.blank import StreamBlankCheck
from fsa.words.vocabulary import Vocabulary
from ragged import RaggedTensor
from ragged.indexes import gather
from ragged.launch import eager


class PartialResult(NamedTuple):
    """The words of a stream after one more chunk.

    `settled` lists those that have become certain with this chunk, and are never revised. `tentative` is the best
    guess at all those after them.
    """

    settled: list[str]
    tentative: list[str]


class DecoderStream:
    """What `Decoder.stream` returns. A chunk costs the same however long the stream has run."""

    # For pickles of version 1, which lack them.
    _gate: PauseGate | None = None
    _num_classes: int | None = None
    _blank_check: StreamBlankCheck | None = None
    _reject: float | None = None
    _heard = Heard()

    def __init__(
        self,
        search: SearchStream,
        graph: Fsa,
        vocabulary: Vocabulary,
        results: Callable[[Collected, Steps], list[Decoding]],
        gate: PauseGate | None,
        blank_check: StreamBlankCheck,
        reject: float | None,
    ) -> None:
        """A Decoder makes these, from its `search`, `graph`, `vocabulary`, `results`, `gate`, `blank_check` and
        `reject`.
        """
        self._search, self._graph, self._vocabulary, self._results = search, graph, vocabulary, results
        self._gate, self._blank_check, self._has_frames = gate, blank_check, False
        self._reject = reject
        self._settled: list[str] = []
        self._tentative: list[str] = []
        self._pieces: list[int] = []  # Settled tokens of a spelled word that has not ended.

    @property
    def words(self) -> list[str]:
        """The best words so far, from the beginning."""
        return [*self._settled, *self._tentative]

    @eager
    @torch.no_grad()
    def feed(self, log_probs: Tensor | np.ndarray | None = None, *, final: bool = False) -> PartialResult:
        """Take the next [frame][class] `log_probs`, if any, and return what they change. `final` ends the utterance."""
        self._pass_on(None if log_probs is None else self._checked(log_probs), final)
        settled_arcs, tentative_arcs = self._search.partial(final)
        settled = self._read(settled_arcs, self._pieces)
        self._settled += settled
        self._tentative = self._read(tentative_arcs, list(self._pieces))
        return PartialResult(settled, list(self._tentative))

    def _checked(self, log_probs: Tensor | np.ndarray) -> Tensor:
        given = as_frames(log_probs, "log_probs", self._num_classes).to(self._graph.device)
        chunk = self._blank_check.applied(given) if self._blank_check else given
        self._search.feed(chunk[:0])  # It refuses too few classes, and an ended stream, before the gate takes anything.
        if not self._has_frames:
            check_frames(given, "log_probs")  # The first chunk stands for the rest.
        warn_of_extra_classes(chunk, self._graph, self._vocabulary.num_classes)
        self._num_classes, self._has_frames = given.shape[1], self._has_frames or len(chunk) > 0
        return chunk

    def _pass_on(self, chunk: Tensor | None, is_last: bool) -> None:
        if self._reject is not None and chunk is not None:
            self._heard = self._heard.after(chunk, self._vocabulary.blank)
        parts = self._gate.passed(chunk, is_last) if self._gate else [] if chunk is None else [chunk]
        for part in parts:
            self._search.feed(part)

    def _read(self, arcs: Tensor, pieces: list[int]) -> list[str]:
        aux_labels = self._graph.aux_labels
        labels = aux_labels[arcs].values if isinstance(aux_labels, RaggedTensor) else gather(aux_labels, arcs)
        return self._vocabulary.read(labels.tolist(), pieces)

    @eager
    @torch.no_grad()
    def finish(self) -> Decoding:
        """End the utterance, and return the Decoding that decoding it whole would give. It needs `keep_lattice`."""
        if self._search._keep_lattice:
            self._pass_on(None, True)
        collected = self._search._ended()
        (decoding,) = self._results(collected, self._steps(collected))
        if self._reject is not None:
            decoding = judged(decoding, self._heard, self._reject)
        self._settled, self._tentative = list(decoding.words), []
        return decoding

    def _steps(self, collected: Collected) -> Steps:
        """The search had room for more steps than it took, and left those empty."""
        count, device = int(collected.links.step_splits.diff().count_nonzero()), self._graph.device
        durations = torch.ones(max(count, 1), dtype=torch.int32, device="cpu")
        for step, skipped in (self._gate.skipped if self._gate and count else {}).items():
            durations[step] += skipped
        frames = durations.cumsum(0, dtype=torch.int32) - durations
        return Steps(frames.new_tensor([0, len(frames)]).to(device), frames.to(device))
