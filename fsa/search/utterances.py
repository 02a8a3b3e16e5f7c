"""What the two dense intersections share: pairing graphs with utterances, and making the result an Fsa."""

import warnings
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from fsa.core.dense import DenseFsaVec, step_splits_of, steps_of, with_segments
from fsa.core.fsa import Fsa, survey_of
from fsa.core.properties import EPSILON_FREE
from ragged.indexes import as_ints, check_range, check_same_device, count_up, gather, ranges, uploaded, zero_ints
from ragged.launch import kernel_enum
from ragged.rows import select_rows

Outcome = kernel_enum("Outcome")


def checked_beam(beam: float, name: str) -> float:
    """A beam as a finite float32, so that what has an infinite slack is outside it."""
    if not beam >= 0:
        raise ValueError(f"{name} must be 0 or more, not {beam}")
    return min(float(beam), torch.finfo(torch.float32).max)


def _one_segment_per_graph(dense: DenseFsaVec, a_to_b_map: Tensor, num_graphs: int) -> tuple[DenseFsaVec, Tensor]:
    """The segments in `a_to_b_map`, and the row of `dense.scores` for each of their steps."""
    segments = as_ints(a_to_b_map, "a_to_b_map")
    if len(segments) != num_graphs:
        raise ValueError(f"a_to_b_map needs an entry for each of {num_graphs} graphs, but has {len(segments)}")
    check_range(segments, dense.dim0(), "a_to_b_map", lowest=0)
    first_rows, durations = ([column[i] for i in segments.tolist()] for column in dense._segments)
    chosen = with_segments(dense._output, first_rows, durations)
    return chosen, select_rows([steps_of(dense)[0]], segments.to(dense.device))[1]


class Utterances:
    """The segments of a DenseFsaVec, each with its graph. Errors call the two by the caller's `names`.

    With `checks_labels` off, the caller looks at the labels itself, and calls `check_labels` if one is wrong.
    """

    def __init__(
        self,
        graphs: Fsa,
        dense: DenseFsaVec,
        a_to_b_map: Tensor | None = None,
        names: tuple[str, str] = ("a_fsas", "b_fsas"),
        checks_labels: bool = True,
    ) -> None:
        self.device, num_graphs = graphs._structure.device, graphs._structure.num_fsas
        if dense.device != self.device:
            check_same_device(**{names[0]: self.device, names[1]: dense.device})
        self.seqframes = None  # [step] -> row of the caller's `dense.scores`, where the two differ
        if a_to_b_map is not None:
            dense, self.seqframes = _one_segment_per_graph(dense, a_to_b_map, num_graphs)
        self.graphs, self.dense, self.count = graphs, dense, dense.dim0()
        if num_graphs not in (1, self.count):
            raise ValueError(f"{self.count} segments need one graph, or one each, but {names[0]} has {num_graphs}")
        self.num_classes = dense._output.shape[2]
        if graphs._has_joins and not graphs.properties & EPSILON_FREE:
            warnings.warn(
                f"{names[0]} has epsilons from union, concat, closure or reverse, and here each reads a frame "
                "of class 0; give that call epsilons=False",
                stacklevel=5,
            )
        if checks_labels:
            self.check_labels()

    @cached_property
    def graph_of(self) -> Tensor:
        return (zero_ints if self.graphs._structure.num_fsas == 1 else count_up)(self.count, self.device)

    @cached_property
    def step_splits(self) -> Tensor:
        """Put off, since the losses do without."""
        return step_splits_of(self.dense).to(self.device, non_blocking=True)

    @cached_property
    def step_rows(self) -> Tensor:
        return steps_of(self.dense)[1]

    @property
    def num_steps(self) -> int:
        return len(self.step_rows)

    @cached_property
    def num_graph_states(self) -> Tensor:
        return gather(self.graphs._structure.state_splits.diff(), self.graph_of)

    @cached_property
    def arguments(self) -> dict[str, Any]:
        """The kernels' `Utterances`."""
        graphs, dense = self.graphs, self.dense
        return {
            "graphs": graphs._structure.graphs,
            "labels": graphs.labels,
            "scores": graphs.scores.detach().float().contiguous(),
            "graph_of": self.graph_of,
            "log_probs": dense._output.detach().float().contiguous(),
            "num_classes": self.num_classes,
            "first_rows": uploaded(dense._first_rows, self.device),
            "step_splits": self.step_splits,
        }

    def check_labels(self) -> None:
        for graph, label in enumerate(survey_of(self.graphs).max_labels):
            if label >= self.num_classes and self.count:
                raise ValueError(
                    f"graph {graph} has the label {label}, but the network's output has only "
                    f"{self.num_classes} classes, for labels 0 to {self.num_classes - 1}"
                )

    def check(self, outcomes: list[int]) -> None:
        for segment, outcome in enumerate(outcomes):
            if outcome == Outcome.BAD_LOG_PROB:
                raise ValueError(f"log_probs holds NaN or +inf in segment {segment}")
            if outcome == Outcome.BAD_GRAPH_SCORE:
                raise ValueError(f"the scores of the graph for segment {segment} hold NaN or +inf, or overflow float32")

    def with_frames(
        self,
        lattice: Fsa,
        step_arc_splits: Tensor,
        seqframe_idx_name: str | None = None,
        frame_idx_name: str | None = None,
    ) -> Fsa:
        """Adds the frames' scores to a new lattice, whose arcs are grouped by step."""

        def per_arc(per_step: Tensor | None) -> Tensor:
            return ranges(step_arc_splits, lattice.num_arcs, per_step, 0)

        # A last step begins at cell 0 and has the label -1, which gathers nothing.
        cells = per_arc(self.step_rows.clamp(min=0) * self.num_classes).add_(lattice.labels)
        acoustic = gather(self.dense._output.flatten(), cells)
        lattice.scores = lattice.scores.to(torch.result_type(lattice.scores, acoustic)).add_(acoustic)
        if seqframe_idx_name:
            setattr(lattice, seqframe_idx_name, per_arc(self.seqframes))
        if frame_idx_name:
            frames = ranges(self.step_splits, self.num_steps, zero_ints(self.count, self.device), 1)
            setattr(lattice, frame_idx_name, per_arc(frames))
        return lattice
