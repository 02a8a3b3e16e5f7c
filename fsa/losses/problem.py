"""A batch of utterances with their graphs, as cuda/losses/dense_batch.h takes it, and the gradients of its sums."""

from __future__ import annotations

import copy
from array import array
from itertools import accumulate, pairwise
from typing import Any

import torch
from torch import Tensor

from fsa.core.fsa import known_survey
from fsa.losses.formats import FORMATS, any_floats
from fsa.losses.node_graphs import node_graphs_of
from fsa.search.utterances import Utterances
from ragged.indexes import materialized, uploaded
from ragged.launch import C_NAMES, launch, teams_for

# A shared graph goes by matrix products if its states have this many arcs each, and reach this share of the states.
MIN_FULL_DEGREE = 12
MIN_FULL_DENSITY = 1 / 8


class Problem:
    """It holds no scores. At frame t of T, the arcs marked in `delayed` gain `delay_penalty * (T // 2 - t)`."""

    def __init__(
        self,
        utterances: Utterances,
        delayed: Tensor | None = None,
        delay_penalty: float = 0.0,
        may_be_full: bool = False,
    ) -> None:
        graphs, dense = utterances.graphs, utterances.dense
        self.structure, self.device, self.count = graphs._structure, utterances.device, utterances.count
        self.shape, self.delay_penalty = dense._output.shape, delay_penalty
        self._labels, self._survey, self._delayed = graphs._labels, known_survey(graphs), delayed
        self.batch: dict[str, Any] = {  # The kernels' `DenseBatch`.
            "table": None,
            "lengths": dense._unread_lengths,
            "num_frames": self.shape[1],
            "num_classes": self.shape[2],
            "count": self.count,
            "num_graphs": self.structure.num_fsas,
        }
        self.is_padded = dense._unread_lengths is not None  # Then each utterance has room for every frame.
        self._plan(*(([], [self.shape[1]] * self.count) if self.is_padded else dense._segments))
        states = self.structure.num_states
        is_dense = self.structure.num_arcs >= states * max(MIN_FULL_DEGREE, states * MIN_FULL_DENSITY)
        self._lay_out(is_full=may_be_full and self.structure.num_fsas == 1 and states > 0 and is_dense)
        if self.is_full and self.graphs.max_nodes > states:
            self._lay_out(is_full=False)
        if not self.graphs.is_valid or self.graphs.max_label >= self.shape[2]:
            utterances.check_labels()

    def _plan(self, first_rows: list[int], durations: list[int]) -> None:
        """On the host, so that it waits for no device."""
        order = sorted(range(self.count), key=durations.__getitem__, reverse=True)
        *first_steps, self.num_steps = accumulate([each + 1 for each in durations], initial=0)
        self.first_rows, self.durations, self.order = first_rows, durations, order
        if first_rows:
            table = torch.frombuffer(array("q", first_rows + durations + first_steps + order), dtype=torch.int64)
            self.batch["table"] = uploaded(table, self.device)

    def _lay_out(self, is_full: bool) -> None:
        graphs = node_graphs_of(self.structure, self._labels, self._survey, self._delayed, not is_full)
        self.is_full, self.graphs, self._labels = is_full, graphs, graphs.labels
        self.batch = self.batch | {
            "layouts": graphs.arena,
            "max_nodes": graphs.max_nodes,
            "max_columns": graphs.max_columns,
        }

    def sparse(self) -> Problem:
        """The same, for the kernels that go arc by arc."""
        if not self.is_full:
            return self
        other = copy.copy(self)
        other._lay_out(is_full=False)
        return other

    def scores(self, output: Tensor, scores: Tensor) -> dict[str, Any]:
        """The kernels' `DenseScores`."""
        labels = None if self._labels.is_cpu else self._labels
        return {"values": step_values(output, scores), "labels": labels, "delay_penalty": self.delay_penalty}

    def empty_cells(self, dtype: torch.dtype) -> Tensor:
        return torch.empty(self.num_steps * self.graphs.max_columns, dtype=dtype, device=self.device)

    def empty_arc_counts(self, dtype: torch.dtype) -> Tensor:
        copies = self.count if self.structure.num_fsas == 1 else 1
        return torch.empty(copies * self.structure.num_arcs, dtype=dtype, device=self.device)

    def _segments_overlap(self) -> bool:
        segments = sorted(zip(self.first_rows, self.durations))
        return any(first + duration > following for (first, duration), (following, _) in pairwise(segments))

    def frame_gradient(self, cells: Tensor, factors: dict[str, Tensor], dtype: torch.dtype) -> Tensor:
        """The sum of each utterance's `cells` times its factor, in the shape of the network's output."""
        if dtype != cells.dtype and self._segments_overlap():
            dtype = cells.dtype  # A half-precision sum stalls after a few hundred terms.
        out, num_rows = cells.new_empty(self.shape, dtype=dtype), self.shape[0] * self.shape[1]
        launch(
            f"SpreadPosteriors<{FORMATS[dtype]}>",
            self.device,
            min(num_rows, teams_for(out.numel() // 4, self.device) + 1),
            batch=self.batch,
            cells=cells,
            factors=factors,
            num_rows=num_rows,
            out=out,
        )
        return out

    def arc_gradient(self, counts: Tensor, factors: dict[str, Tensor]) -> Tensor:
        """[arc] the sum of each utterance's `counts` times its factor."""
        out, num_graphs = counts.new_empty(self.structure.num_arcs), self.structure.num_fsas
        teams = teams_for(len(out), self.device) if num_graphs == 1 else num_graphs
        kernel = f"SumArcCounts<{C_NAMES[counts.dtype]}>"
        launch(kernel, self.device, teams, batch=self.batch, counts=counts, factors=factors, out=out)
        return out


def factors_of(grad: Tensor, totals: Tensor) -> dict[str, Tensor]:
    """The kernels' `Factors`."""
    return {"grads": materialized(grad), "totals": totals}


def step_values(frames: Tensor | None, arcs: Tensor | None) -> dict[str, Any]:
    """The kernels' `StepValues`, from [sequence][frame][class] with any strides, and [arc]."""
    strides = (0, 0, 0) if frames is None else frames.stride()
    if frames is not None and (frames.is_neg() or not frames.is_contiguous()):
        frames = frames.resolve_neg()
        strides = frames.stride()
        extent = frames.numel() and 1 + sum((size - 1) * step for size, step in zip(frames.shape, strides))
        frames = frames.as_strided([extent], [1])
    return {
        "frames": any_floats(frames),
        "sequence_stride": strides[0],
        "frame_stride": strides[1],
        "class_stride": strides[2],
        "arcs": any_floats(None if arcs is None else materialized(arcs)),
    }
