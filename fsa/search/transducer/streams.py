"""The search a frame at a time, with the caller running the model in between."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from fsa.core.dense import checked_lengths
from fsa.core.fsa import Fsa
from fsa.search.transducer.config import RnntDecodingConfig, checked_limits, checked_sizes
from fsa.search.transducer.lattices import check_log_probs, checked_rows, read_lattices
from fsa.search.transducer.logs import Cursor, Lease, Log, Outcome, Table, larger_room
from ragged import RaggedShape
from ragged.indexes import check_size, empty_ints, materialized
from ragged.launch import eager, lanes_for, launch
from ragged.shape import shape_of

_CURSOR_WORDS = len(Cursor._fields)


class RnntDecodingStream:
    """The search of one utterance through the graph `fsa`, which it shares and does not copy.

    The graph's labels are tokens. The blank is implicit: any state may read it and stay where it is. An arc labelled 0
    reads a blank too.
    """

    def __init__(self, fsa: Fsa) -> None:
        if not isinstance(fsa, Fsa):
            raise TypeError(f"fsa must be an Fsa, not {type(fsa).__name__}")
        if fsa._structure.num_fsas != 1:
            raise ValueError(f"a stream takes one graph, but fsa is a batch of {fsa._structure.num_fsas}")
        self._log = Log(fsa)

    @property
    def fsa(self) -> Fsa:
        """The graph that this stream searches."""
        return self._log.graph

    @property
    def device(self) -> torch.device:
        """The device of the graph, where the search runs."""
        return self.fsa.device

    def __repr__(self) -> str:
        return f"RnntDecodingStream({self._log.num_frames} frames, graph of {self.fsa.num_arcs} arcs, on {self.device})"


class RnntDecodingStreams:
    """The `src_streams`, advancing together by at most one token a frame, within the limits of `config`.

    For each frame, run the model on `get_contexts()` and give its output to `advance`. After
    `terminate_and_flush_to_streams` the streams may carry on in other groups, with any companions.
    """

    @eager
    def __init__(self, src_streams: Iterable[RnntDecodingStream], config: RnntDecodingConfig) -> None:
        if not isinstance(config, RnntDecodingConfig):
            raise TypeError(f"config must be an RnntDecodingConfig, not {type(config).__name__}")
        sizes, self._limits = checked_sizes(config), checked_limits(config)
        self.src_streams = list(src_streams)
        self._logs = _checked_logs(self.src_streams, sizes)
        self.num_streams = len(self._logs)
        self.device = self.src_streams[0].device if self._logs else torch.device("cpu")
        self._table = Table(self._logs, sizes, self.device)
        self._lease = Lease()
        for log in self._logs:
            if log.sizes != sizes:
                log.begin(sizes)
            log.lease.is_revoked = not log.lease.is_flushed
            log.lease = self._lease
        self._frames_before = [log.num_frames for log in self._logs]
        self._num_advanced = 0
        self._numbers: Sequence[int] = range(self.num_streams)  # What errors call the streams.
        self._room = max((log.scratch_room for log in self._logs), default=0)
        self._scratch = empty_ints(0, self.device)
        cursors = [field for log in self._logs for field in log.cursor]
        self._cursors = torch.tensor(cursors, dtype=torch.int32, device=self.device)
        self._reached = torch.empty_like(self._cursors)  # A step writes here, and if it succeeds the two swap.
        self._note(cursors)

    def __repr__(self) -> str:
        return f"RnntDecodingStreams({self.num_streams} streams, {self._num_advanced} frames, on {self.device})"

    @eager
    def get_contexts(self) -> tuple[RaggedShape, Tensor]:
        """A [stream][context] shape, and the int32 (contexts, decoder_history_len) tokens, oldest first.

        A stream's contexts are distinct and in lexicographic order. It has none once no path is left.
        """
        self._check_open("get_contexts")
        device, count = self.device, self._num_contexts
        row_splits, row_ids = empty_ints(self.num_streams + 1, device), empty_ints(count, device)
        contexts = torch.empty((count, self._table.history), dtype=torch.int32, device=device)
        streams = self._table.argument(self._cursors)
        launch("RnntContexts", device, 1, streams=streams, row_splits=row_splits, row_ids=row_ids, contexts=contexts)
        shape = shape_of([row_splits], count)
        shape._ids[0] = row_ids
        return shape, contexts

    @eager
    def advance(self, logprobs: Tensor) -> None:
        """Read a frame, given `logprobs` of the shape (contexts, vocab_size), in the order of `get_contexts`.

        If this raises an error, no stream has moved.
        """
        self._check_open("advance")
        check_log_probs(logprobs, "logprobs", self._num_contexts, self._table)
        logprobs = materialized(logprobs if logprobs.dtype is torch.float32 else logprobs.detach().float())
        self._table.check_graphs()
        while True:
            self._step(logprobs)
            fields = self._reached.tolist()
            if not any(fields[::_CURSOR_WORDS]):
                break
            self._recover(_as_cursors(fields))
        self._note(fields)
        self._cursors, self._reached = self._reached, self._cursors
        self._num_advanced += 1

    def terminate_and_flush_to_streams(self) -> None:
        """Hand the progress back to the streams. This group can then only format its output."""
        if self._lease.is_flushed:
            return
        self._check_open("terminate_and_flush_to_streams")
        for log, cursor in zip(self._logs, _as_cursors(self._fields)):
            log.cursor, log.scratch_room = cursor, self._room
            log.num_frames += self._num_advanced
        self._lease.is_flushed = True
        self._scratch = empty_ints(0, self.device)

    @eager
    def format_output(
        self,
        num_frames: Sequence[int] | Tensor,
        allow_partial: bool = False,
        log_probs: Tensor | None = None,
        t2s2c_shape: RaggedShape | None = None,
    ) -> Fsa:
        """A batch of lattices of each stream's first `num_frames` frames, counted from its beginning.

        Arc t of a path is frame t, with the token or 0 as its label, and then comes the final arc. Scores
        are the graph's plus the model's, and attributes are the graph's. A stream with no hypothesis at
        a final arc has an empty lattice, unless `allow_partial` lets all its hypotheses end.

        Scores are differentiable in the graph's, and in `log_probs` if it is given: that is everything
        that `advance` received, concatenated, with `t2s2c_shape` as its [frame][stream][context] shape.
        """
        if not self._lease.is_flushed:
            self._check_open("format_output")
        advanced = [before + self._num_advanced for before in self._frames_before]
        wanted = checked_lengths(num_frames, None, "num_frames").tolist()
        if len(wanted) != self.num_streams:
            raise ValueError(f"num_frames needs an entry for each of {self.num_streams} streams, but has {len(wanted)}")
        for i, (count, most) in enumerate(zip(wanted, advanced)):
            if count > most:
                raise ValueError(f"num_frames[{i}] is {count}, but that stream has advanced by only {most} frames")
        self._table.check_graphs()
        self._table.forget_addresses()  # Later groups may have moved the logs.
        rows = checked_rows(log_probs, t2s2c_shape, max(wanted, default=0), self._table)
        ends = [cursor.end for cursor in _as_cursors(self._fields)]
        return read_lattices(self._table, self._cursors, ends, wanted, advanced, bool(allow_partial), log_probs, rows)

    def _check_open(self, action: str) -> None:
        if self._lease.is_flushed:
            raise RuntimeError(
                f"{action} came after terminate_and_flush_to_streams; to go on, make a new RnntDecodingStreams"
            )
        if self._lease.is_revoked:
            raise RuntimeError(
                f"{action}: a later RnntDecodingStreams took one of these streams before this one was flushed"
            )

    def _note(self, fields: list[int]) -> None:
        """Keep the host's copy of the cursors."""
        self._num_contexts = check_size(sum(fields[_CURSOR_WORDS - 1 :: _CURSOR_WORDS]), "contexts")
        self._fields = fields

    def _step(self, log_probs: Tensor) -> None:
        words = lanes_for(self.num_streams, self.device) * self._room
        if self._scratch.numel() < words:
            self._scratch = empty_ints(words, self.device)
        launch(
            "RnntAdvance",
            self.device,
            self.num_streams,
            streams=self._table.argument(self._cursors),
            limits=self._limits,
            log_probs=log_probs,
            room=self._room,
            scratch=self._scratch,
            next=self._reached,
        )

    def _recover(self, reached: list[Cursor]) -> None:
        """Raise the error of a failed step, or make the room that it lacked."""
        for i, before, cursor in zip(self._numbers, self._frames_before, reached):
            frame = before + self._num_advanced
            if cursor.outcome == Outcome.BAD_LOG_PROB:
                raise ValueError(f"logprobs holds NaN or +inf for stream {i}, at its frame {frame}")
            if cursor.outcome == Outcome.BAD_GRAPH_SCORE:
                raise ValueError(f"the scores of the graph of stream {i} hold NaN or +inf, or overflow float32")
        self._table.forget_addresses()
        for log, old, cursor in zip(self._logs, _as_cursors(self._fields), reached):
            if cursor.outcome != Outcome.SCRATCH_FULL:
                log.reserve(old.end, cursor.end)  # Those that are nearly full grow too, to spare more retries.
            elif cursor.end >= self._room:
                self._room = larger_room(cursor.end)


def _as_cursors(fields: list[int]) -> list[Cursor]:
    return [Cursor._make(fields[i : i + _CURSOR_WORDS]) for i in range(0, len(fields), _CURSOR_WORDS)]


def _checked_logs(streams: list[RnntDecodingStream], sizes: tuple[int, int]) -> list[Log]:
    places: dict[Log, int] = {}
    for i, stream in enumerate(streams):
        if not isinstance(stream, RnntDecodingStream):
            raise TypeError(f"src_streams[{i}] must be an RnntDecodingStream, not {type(stream).__name__}")
        log = stream._log
        if places.setdefault(log, i) != i:
            raise ValueError(f"src_streams[{i}] is src_streams[{places[log]}] again; each utterance needs its own")
        if stream.device != streams[0].device:
            raise ValueError(f"mixed devices: stream 0 is on {streams[0].device}, and stream {i} on {stream.device}")
        if log.sizes not in (None, sizes):
            raise ValueError(
                f"stream {i} began with {log.sizes} as its vocab_size and decoder_history_len, but config has {sizes}"
            )
    return list(places)
