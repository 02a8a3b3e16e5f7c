"""The beam search of one utterance, fed as it is spoken."""

import contextlib
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fsa.core.fsa import Fsa
from fsa.search.beam import BeamSearch, Goal
from fsa.search.chunks import ChunkedSearch
from fsa.search.collected import Collected
from fsa.search.history import Histories
from fsa.search.trail import Trail
from fsa.search.utterances import Outcome
from ragged.launch import eager

# Without a lattice, frames are searched a few at a time, and the history is forgotten once it is this long or large.
_PIECE_FRAMES, _STEPS_KEPT, _LINKS_KEPT = 16, 128, 1 << 16


class SearchStream:
    """The beam search of one utterance through `graph`, at a cost per chunk that does not grow with the stream.

    The limits are as for `intersect_dense_pruned`, with `allow_partial`. The graph is read where it lies, and must not
    change meanwhile. With `keep_lattice=False` only the best path to each live state is kept, and `partial(final=True)`
    ends the stream in place of `finish()`.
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
        self._begin(graph, search, keep_lattice)

    def _begin(self, graph: Fsa, search: BeamSearch, keep_lattice: bool) -> None:
        self._chunked, self._device = ChunkedSearch(graph, "graph", search), graph.device
        self._keep_lattice = keep_lattice
        self._closed_by: str | None = None
        self._waiting: Tensor | None = None  # [frame][class] those after the last step
        self._histories = Histories([1], self._device, True, search.place_size)
        self._trail = Trail(self._device)

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_trail" not in state:  # The first release's, whose history holds every step that has not settled.
            del state["_survivors"], state["_traced"]
            settled = state.pop("_path")[: state.pop("_settled")]
            state["_trail"] = Trail.after(settled, state.pop("_unreported"))
        vars(self).update(state)

    @eager
    def feed(self, log_probs: Tensor | np.ndarray) -> None:
        """Take the next [frame][class] `log_probs`. They are copied. A chunk that is refused changes nothing."""
        waiting = self._chunked.joined(self._waiting, log_probs, "log_probs")
        with self._changing():
            first_end = len(self._frames()) + _PIECE_FRAMES
            ends = [] if self._keep_lattice else range(first_end, len(waiting), _PIECE_FRAMES)
            for begin, end in pairwise([0, *ends, len(waiting)]):
                frames = torch.cat([self._frames(), waiting[begin:end]]) if begin else waiting[:end]
                self._histories.allow_steps(self._step + len(frames) + 1)
                (self._waiting,) = self._chunked.pause(self._histories, [frames])
                is_large = self._step >= _STEPS_KEPT or (self._step > 1 and self._histories.sizes[0] >= _LINKS_KEPT)
                if is_large and not self._keep_lattice:
                    self._forget()

    @eager
    def partial(self, final: bool = False) -> tuple[Tensor, Tensor]:
        """The graph's arcs along the best path so far, one for each frame, as (settled, tentative).

        `settled` has those that have become certain since the last call, and `tentative` all after them.
        With `final` the utterance ends and everything settles, the final arc too, which is -1 if the graph
        has none there. Once no path is left, nothing more settles and nothing is tentative.
        """
        with self._changing():
            settled, tentative = self._trail.report(self._trace(Goal.END if final else Goal.PEEK), final)
        if final:
            self._closed_by = "partial(final=True)"
        return settled, tentative

    @eager
    def finish(self) -> Fsa:
        """End the utterance, and return its lattice, as a batch of one."""
        return self._chunked.as_fsa(self._ended())

    def _ended(self) -> Collected:
        if not self._keep_lattice:
            raise ValueError("a stream with keep_lattice=False has no lattice; end it with partial(final=True)")
        if self._closed_by == "partial(final=True)":
            self._closed_by = None
        with self._changing():
            collected = self._chunked.ended(self._histories, [self._frames()])
        self._closed_by = "finish()"
        return collected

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
        return int(self._histories.progress["step"][0])

    def _frames(self) -> Tensor:
        return torch.empty((0, 0), dtype=torch.float32, device=self._device) if self._waiting is None else self._waiting

    def _trace(self, goal: int) -> int | None:
        """Look as far ahead as the goal, bring the path up to date, and return its steps; None if there is no path."""
        histories, firm = self._histories, self._step
        if goal == Goal.END and self._keep_lattice:  # Ending prunes the history, which `finish` is yet to end.
            histories = Histories.resumed(histories.views(), [len(self._frames())], self._device, histories.place_size)
        before = histories.progress
        batch = self._chunked.advance(histories, [self._frames()], goal)
        (reached,) = histories.progress
        has_path = reached["outcome"] != Outcome.NO_PATH
        if has_path:
            self._trail.follow(batch, histories, firm)
        histories.set_progress(before)  # The search stays put.
        return int(reached["step"]) if has_path else None

    def _forget(self) -> None:
        """Keep only the last step, whose notes have the total and the run of each live state."""
        histories, frames, steps = self._histories, self._frames(), self._step - 1
        if histories.progress["outcome"][0] != Outcome.NO_PATH:
            self._trail.follow(self._chunked.utterances(histories, [frames], frames), histories, self._step)
            histories.forget(steps)
            self._trail.note_forgotten(steps)


def stream_of(graph: Fsa, search: BeamSearch, keep_lattice: bool) -> SearchStream:
    """For a search that has been made already, and may have a composition."""
    stream = SearchStream.__new__(SearchStream)
    stream._begin(graph, search, keep_lattice)
    return stream
