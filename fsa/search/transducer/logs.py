"""The memory of streams, as cuda/fsa/transducer_streams.h lays it out."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fsa.core.attribute_store import check_per_arc
from fsa.core.fsa import Fsa, survey_of
from ragged.indexes import MAX_ELEMENTS, check_size, empty_ints
from ragged.launch.signature import kernel_enum, words_in

FIRST_ROOM = 1 << 15  # Words, of a log and of a lane's scratch memory.


Outcome = kernel_enum("RnntOutcome", prefix="Rnnt")


class Cursor(NamedTuple):
    outcome: int
    record: int
    end: int
    num_contexts: int


class Lease:
    """A group's right to append to its logs. A later group that takes one of them revokes it."""

    is_flushed = False
    is_revoked = False


class Log:
    """What a stream has searched. `cursor` and `num_frames` are as of the last flush."""

    words: Tensor
    cursor: Cursor

    def __init__(self, graph: Fsa) -> None:
        self.graph = graph
        self.num_frames = 0
        self.sizes: tuple[int, int] | None = None  # The vocabulary and the history that it was begun with.
        self.lease = Lease()
        self.scratch_room = FIRST_ROOM  # What its last group needed.

    def begin(self, sizes: tuple[int, int]) -> None:
        """Write the first record: the start state, if there is one, in a context of blanks."""
        count = min(self.graph._structure.num_states, 1)
        end = check_size(words_in("RnntHeader") + count * (sizes[1] + words_in("RnntHypothesis")), "words of context")
        self.words = empty_ints(max(end, FIRST_ROOM), self.graph.device)
        self.words[:end] = 0
        self.words[1:3] = count  # Of contexts and of hypotheses.
        self.sizes, self.cursor = sizes, Cursor(Outcome.DONE, 0, end, count)

    def reserve(self, used: int, needed: int) -> None:
        """Make room for well over `needed` words, keeping the first `used`."""
        if 3 * needed > 2 * self.words.numel():
            words = empty_ints(larger_room(needed), self.words.device)
            words[:used] = self.words[:used]
            self.words = words


def larger_room(needed: int) -> int:
    if needed >= MAX_ELEMENTS:
        raise RuntimeError("a stream needs more than 8 GB; lower max_states, or begin a new stream")
    return min(3 * needed, MAX_ELEMENTS)


class Table:
    """The addresses of some logs and their graphs. Graphs are read where they lie, as they are at the time."""

    def __init__(self, logs: Sequence[Log], sizes: tuple[int, int], device: torch.device) -> None:
        self.logs, self.device = logs, device
        self.vocab_size, self.history = sizes
        self._graphs = {id(log.graph): log.graph for log in logs}
        self._views: dict[int, tuple[int, ...]] | None = None
        self.check_graphs()

    def check_graphs(self) -> None:
        """Catch up with edits to the graphs, in constant time for each where there are none."""
        views = {key: _view(graph) for key, graph in self._graphs.items()}
        if views == self._views:
            return
        for i, log in enumerate(self.logs):
            check_per_arc(log.graph, log.graph.scores, "scores")
            if (label := max(survey_of(log.graph).max_labels)) >= self.vocab_size:
                raise ValueError(
                    f"the graph of stream {i} has the label {label}, but a vocab_size of {self.vocab_size} "
                    f"allows only 0 to {self.vocab_size - 1}"
                )
        self._views = views
        # Held so that no later tensor takes one of their addresses, and passes for it unchecked.
        self._viewed = [(graph._labels, graph.scores.detach()) for graph in self._graphs.values()]
        self.forget_addresses()

    def forget_addresses(self) -> None:
        self._rows: Tensor | None = None

    def argument(self, cursors: Tensor) -> dict[str, Any]:
        """The kernels' `RnntStreams`."""
        if self._rows is None:
            self._rows = torch.tensor([self._row(log) for log in self.logs], dtype=torch.int64, device=self.device)
        return {"table": self._rows, "cursors": cursors, "vocab_size": self.vocab_size, "history": self.history}

    def _row(self, log: Log) -> tuple[int, ...]:
        assert self._views is not None
        return log.words.data_ptr(), log.words.numel(), *self._views[id(log.graph)][:-1]


def _view(graph: Fsa) -> tuple[int, ...]:
    """A graph's columns of the table, and then the version of its labels."""
    structure, labels, scores = graph._structure, graph._labels, graph._tensor_attr["scores"]
    return (
        structure.num_states,
        scores.numel(),
        structure.arc_splits.data_ptr(),
        structure.dests.data_ptr(),
        labels.data_ptr(),
        scores.data_ptr(),
        scores.stride(0),
        scores.itemsize,
        labels._version,
    )
