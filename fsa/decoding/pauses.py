"""Shortening long pauses, in which a search would keep every way of saying next to nothing.

The depth of a pause becomes one frame that can only be the blank, with the sum of the blank's scores. Paths keep
their totals, and only those are lost that have a token where the network is sure of silence all around.
"""

import math

import torch
from torch import Tensor

from fsa.core.dense import DenseFsaVec, step_splits_of, steps_of
from fsa.core.fsa import Fsa
from fsa.decoding.frame_lattices import Steps
from ragged.indexes import gather, ranges, true_positions, zero_ints
from ragged.launch import C_NAMES, launch
from ragged.ops.reduce import sum_rows

MARGIN = 50  # The frames that stay at either end of a pause.
LEAD = 3.0  # The nats by which the blank must lead every other class.


def can_pause(graph: Fsa, blank: int) -> bool:
    """Whether blanks repeat for nothing, as in CTC. The start state stands for the rest."""
    leaving = slice(0, int(graph._structure.arc_splits[1]) if graph.num_arcs else 0)
    is_loop = (graph._structure.dests[leaving] == 0) & (graph.labels[leaving] == blank)
    return bool((is_loop & (graph.scores[leaving] == 0)).any())


def _depths(rows: Tensor, first_rows: Tensor, step_splits: Tensor, steps: int, blank: int, is_open: bool) -> Tensor:
    """[step] whether it lies in the depth of a pause."""
    marks = torch.zeros(steps, dtype=torch.uint8, device=rows.device)
    launch(
        f"FindPauses<{C_NAMES[rows.dtype]}>",
        rows.device,
        len(first_rows) if blank < rows.shape[1] else 0,
        log_probs=rows,
        num_classes=rows.shape[1],
        blank=blank,
        lead=LEAD,
        margin=MARGIN,
        is_open_ended=is_open,
        first_rows=first_rows,
        step_splits=step_splits,
        marks=marks,
    )
    return marks.view(torch.bool)


def _shortened(rows: Tensor, order: Tensor, is_deep: Tensor, blank: int) -> tuple[Tensor, Tensor]:
    """The `rows` in `order` (zeros for -1), with one in place of each run that `is_deep`; and the first of each."""
    starts = true_positions(torch.cat([is_deep.new_ones(1), ~(is_deep[1:] & is_deep[:-1])]))
    splits = torch.cat([starts, starts.new_full((1,), len(order))])
    sums = sum_rows(splits, gather(rows[:, blank], order).double())
    kept = gather(rows, gather(order, starts)).masked_fill_(gather(is_deep, starts)[:, None], -math.inf)
    kept[:, blank] = sums
    return kept, starts


def without_pauses(dense: DenseFsaVec, blank: int | None) -> tuple[DenseFsaVec, Steps]:
    """The frames to search, and where they were. With no `blank`, they stay as they are."""
    device, splits = dense.device, step_splits_of(dense)
    total, splits = int(splits[-1]), splits.to(device, non_blocking=True)
    frames = ranges(splits, total, zero_ints(dense.dim0(), device), 1)
    if blank is None:
        return dense, Steps(splits, frames)
    dense = dense._reading(dense._log_probs.detach().contiguous())
    rows = dense._output.flatten(0, 1)
    is_deep = _depths(rows, dense._first_rows.to(device, non_blocking=True), splits, total, blank, False)
    if not is_deep.any():
        return dense, Steps(splits, frames)
    kept, starts = _shortened(rows, steps_of(dense)[1], is_deep, blank)
    splits = torch.searchsorted(starts, splits, out_int32=True)
    bounds = splits.cpu()
    segments = torch.stack([torch.zeros_like(bounds[1:]), bounds[:-1], bounds.diff() - 1], 1)
    return DenseFsaVec(kept[None], segments), Steps(splits, gather(frames, starts))


class PauseGate:
    """`without_pauses` for one utterance that arrives in chunks. It holds back frames until they can be judged."""

    def __init__(self, blank: int, keeps_times: bool) -> None:
        self._blank, self._keeps_times = blank, keeps_times
        self._recent: Tensor | None = None  # [frame][class] those held, and a margin before them
        self._num_held = 0
        self._pause_frames, self._pause_score = 0, 0.0  # Of the depth that the last judged frame is in.
        self._num_passed = 0
        self.skipped: dict[int, int] = {}  # [step] how many frames it reads beyond the one

    def passed(self, chunk: Tensor | None, is_last: bool) -> list[Tensor]:
        """The frames that can now be searched, in parts."""
        parts = [each for each in (self._recent, chunk) if each is not None]
        if not parts:
            return []
        rows = torch.cat(parts)
        begin = len(rows) - self._num_held - (0 if chunk is None else len(chunk))
        bounds = torch.tensor([0, len(rows) + 1], dtype=torch.int32, device=rows.device)
        is_deep = _depths(rows, bounds[:1], bounds, len(rows) + 1, self._blank, not is_last)[:-1].cpu()
        self._num_held = 0 if is_last else int(is_deep[max(begin, len(rows) - MARGIN) :].sum())
        self._recent = rows[-(self._num_held + MARGIN) :].clone()
        kinds, sizes = is_deep[begin : len(rows) - self._num_held].unique_consecutive(return_counts=True)
        passed: list[Tensor] = []
        for is_pause, run in zip(kinds.tolist(), rows[begin : len(rows) - self._num_held].split(sizes.tolist())):
            if is_pause:
                self._pause_frames += len(run)
                self._pause_score += float(run[:, self._blank].double().sum())
            else:
                passed += self._ended_pause(run)
                passed.append(run)
                self._num_passed += len(run)
        return passed

    def _ended_pause(self, like: Tensor) -> list[Tensor]:
        if not self._pause_frames:
            return []
        frame = torch.full_like(like[:1], -math.inf)
        frame[0, self._blank] = self._pause_score
        if self._keeps_times:
            self.skipped[self._num_passed] = self._pause_frames - 1
        self._num_passed, self._pause_frames, self._pause_score = self._num_passed + 1, 0, 0.0
        return [frame]
