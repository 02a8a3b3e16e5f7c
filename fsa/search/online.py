"""k2's interface to a beam search whose frames come in chunks."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from fsa.core.dense import Lengths, NetworkOutput, as_dense
from fsa.core.fsa import Fsa
from fsa.core.structure import Structure
from fsa.search.beam import BeamSearch, intersect_dense_pruned
from fsa.search.chunks import ChunkedSearch
from fsa.search.history import Histories, History
from ragged.launch import eager


class _Paused(NamedTuple):
    graph: Structure
    history: History
    waiting: Tensor


class DecodeStateInfo:
    """Where one stream stands; a new one stands at the start. It never changes, so it may be used again."""

    def __init__(self) -> None:
        self._paused: _Paused | None = None


class OnlineDenseIntersecter:
    """The beam search of `decoding_graph` for a batch of streams, a chunk at a time.

    The limits are as for `intersect_dense_pruned`. It holds nothing of the streams, so each call may take any of them,
    in any order and number, whatever `num_streams` is.
    """

    @eager
    def __init__(
        self,
        decoding_graph: Fsa,
        num_streams: int,
        search_beam: float,
        output_beam: float,
        min_active_states: int,
        max_active_states: int,
        allow_partial: bool = True,
    ) -> None:
        if num_streams < 1:
            raise ValueError(f"num_streams must be 1 or more, not {num_streams}")
        self.decoding_graph, self.device, self._num_streams = decoding_graph, decoding_graph.device, num_streams
        options = search_beam, output_beam, min_active_states, max_active_states, allow_partial
        self._chunked = ChunkedSearch(decoding_graph, "decoding_graph", BeamSearch(decoding_graph, *options))

    @property
    def num_streams(self) -> int:
        """The number given to the constructor. It limits nothing."""
        return self._num_streams

    @eager
    def decode(
        self,
        dense_fsas: NetworkOutput,
        decode_states: Sequence[DecodeStateInfo | None],
        *,
        lengths: Lengths | None = None,
    ) -> tuple[Fsa, list[DecodeStateInfo]]:
        """Read a chunk of each stream, and return their lattices of all frames so far, and their new states.

        `dense_fsas` and `lengths` are the chunks in any form, as for `dense_tot_scores`. Chunk i continues
        `decode_states[i]`, where None starts a stream. No gradient reaches the frames.
        """
        dense_fsas = as_dense(dense_fsas, "dense_fsas", lengths)
        pasts, chunked = self._checked(decode_states, dense_fsas.dim0()), self._chunked
        if not pasts:
            return intersect_dense_pruned(chunked.graph, dense_fsas, 0, 0, 0, 1), []
        rows = dense_fsas._log_probs.detach().flatten(0, 1)
        segments = zip(dense_fsas._first_rows.tolist(), dense_fsas._duration.tolist())
        waiting = [
            chunked.joined(past.waiting if past else None, rows[first : first + count], f"segment {i} of dense_fsas")
            for i, (past, (first, count)) in enumerate(zip(pasts, segments))
        ]
        earlier = [past.history if past else None for past in pasts]
        histories = Histories.resumed(earlier, list(map(len, waiting)), self.device)
        waiting = chunked.pause(histories, waiting)
        states = [DecodeStateInfo() for _ in pasts]
        for state, history, frames in zip(states, histories.views(), waiting):
            state._paused = _Paused(chunked.graph._structure, history.clone(), frames)
        return chunked.as_fsa(chunked.ended(histories, waiting)), states

    def _checked(self, states: Sequence[DecodeStateInfo | None], count: int) -> list[_Paused | None]:
        if len(states) != count:
            raise ValueError(f"decode_states needs an entry for each of {count} segments, but has {len(states)}")
        for i, state in enumerate(states):
            if not isinstance(state, DecodeStateInfo | None):
                raise TypeError(f"decode_states[{i}] must be a DecodeStateInfo or None, not {type(state).__name__}")
            if state and state._paused and state._paused.graph is not self._chunked.graph._structure:
                raise ValueError(f"decode_states[{i}] comes from a search of another graph")
        return [state._paused if state else None for state in states]
