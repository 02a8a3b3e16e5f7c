"""The beam search of one utterance, fed as it is spoken."""

import contextlib
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from fsa.core.fsa import Fsa
from fsa.search.beam import BeamSearch, Goal
from fsa.search.chunks import ChunkedSearch
from fsa.search.history import History
from fsa.search.utterances import Outcome
from ragged.indexes import empty_ints, zero_ints
from ragged.launch import eager, launch

_SPARE_STEPS = 64


class SearchStream:
    """`intersect_dense_pruned` with `allow_partial`, at a cost per chunk that does not grow with the stream.

    The graph is read where it lies, and must not change meanwhile. With `keep_lattice=False` what has
    settled is forgotten, and `partial(final=True)` ends the stream in place of `finish()`.
    """

    @eager
    def __init__(
        self,
        graph: Fsa,
        search_beam: float,
        output_beam: float,
        min_active_states: int,
        max_active_states: int,
        *,
        keep_lattice: bool = True,
    ) -> None:
        search = BeamSearch(graph, search_beam, output_beam, min_active_states, max_active_states, True)
        self._chunked, self._device = ChunkedSearch(graph, "graph", search), graph.device
        self._keep_lattice = keep_lattice
        self._closed_by: str | None = None
        self._waiting: Tensor | None = None  # [frame][class] those after the last step
        self._histories = self._chunked.resumed([None], [0])
        # Steps are counted from the first that the history still holds.
        self._path = self._survivors = empty_ints(0, self._device)  # As in cuda/fsa/search_stream.h.
        self._traced = self._settled = 0
        self._unreported: list[Tensor] = []
        self._move(None, 0, _SPARE_STEPS)

    @eager
    def feed(self, log_probs: Tensor | np.ndarray) -> None:
        """Take the next frames, [frame][class]. They are copied. A chunk that is refused changes nothing."""
        waiting = self._chunked.joined(self._waiting, log_probs, "log_probs")
        with self._changing():
            if self._step + len(waiting) >= len(self._path):
                self._make_room(len(waiting))
            (self._waiting,) = self._chunked.pause(self._histories, [waiting])

    @eager
    def partial(self, final: bool = False) -> tuple[Tensor, Tensor]:
        """The graph's arcs along the best path so far, one for each frame, as (settled, tentative).

        `settled` has those that have become certain since the last call, and `tentative` all after them.
        With `final` the utterance ends and everything settles, the final arc too, which is -1 if the graph
        has none there. Once no path is left, nothing more settles and nothing is tentative.
        """
        with self._changing():
            end = self._trace(Goal.END if final else Goal.PEEK)
            tentative = self._path[self._settled : end].clone()
            settled, self._unreported = torch.cat([self._path[:0], *self._unreported]), []
        if final:
            self._closed_by = "partial(final=True)"
        return settled, tentative

    @eager
    def finish(self) -> Fsa:
        """End the utterance, and return its lattice, as a batch of one."""
        if not self._keep_lattice:
            raise ValueError("a stream with keep_lattice=False has no lattice; end it with partial(final=True)")
        if self._closed_by == "partial(final=True)":
            self._closed_by = None
        with self._changing():
            lattice = self._chunked.lattices(self._histories, [self._frames()])
        self._closed_by = "finish()"
        return lattice

    @contextlib.contextmanager
    def _changing(self) -> Iterator[None]:
        """An exception or an interrupt leaves the history half changed, and so closes the stream."""
        if self._closed_by:
            raise ValueError(f"this stream was ended by {self._closed_by}; start a new one")
        self._closed_by = "an error"
        yield
        self._closed_by = None

    @property
    def _step(self) -> int:
        return self._histories.progress[0].step

    def _frames(self) -> Tensor:
        return torch.empty((0, 0), dtype=torch.float32, device=self._device) if self._waiting is None else self._waiting

    def _trace(self, goal: Goal) -> int:
        """Look as far ahead as the goal, bring the path up to date, and return its steps. The search stays put."""
        histories, firm = self._histories, self._step
        if goal == Goal.END and self._keep_lattice:  # Ending prunes the history, which `finish` is yet to end.
            histories = self._chunked.resumed([histories[0]], [len(self._frames())])
        before = histories.progress
        batch = self._chunked.advance(histories, [self._frames()], goal)
        (reached,) = histories.progress
        if reached.outcome != Outcome.NO_PATH:
            firm, found = reached.step if goal == Goal.END else firm, zero_ints(1, self._device)
            launch(
                "TraceStream",
                self._device,
                1,
                batch=batch,
                histories=histories.arguments(),
                old_firm_steps=self._traced,
                firm_steps=firm,
                path=self._path,
                survivors=self._survivors,
                settled=found,
            )
            self._traced = firm
            if (settled := int(found)) > self._settled:
                self._unreported.append(self._path[self._settled : settled].clamp(min=-1))
                self._settled = settled
        histories.progress = before
        return 0 if reached.outcome == Outcome.NO_PATH else reached.step

    def _make_room(self, frames: int) -> None:
        """Leave room for as many steps again as are kept, so that moving costs a constant for each."""
        first = 0
        if not self._keep_lattice:
            self._trace(Goal.PAUSE)
            first = max(self._settled - 1, 0)  # The last settled step holds the path's total.
        history = self._histories[0].since(first) if first else self._histories[0]
        self._move(history, first, history.progress.step + frames + _SPARE_STEPS)

    def _move(self, history: History | None, first: int, frames: int) -> None:
        """Go on from `history`, which begins at step `first`, with room for so many more frames."""
        self._histories = self._chunked.resumed([history], [frames])
        spare = empty_ints(self._histories.step_starts[1] - (self._traced - first), self._device)
        self._path = torch.cat([self._path[first : self._traced], spare])
        self._survivors = torch.cat([self._survivors[first : self._traced], spare])
        self._traced, self._settled = self._traced - first, self._settled - first
