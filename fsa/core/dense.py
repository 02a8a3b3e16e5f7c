"""A network's output, seen as automata."""

from __future__ import annotations

import copy
import math

import torch
from torch import Tensor

from ragged.indexes import MAX_ELEMENTS, check_size, first_true, gather, ranges, splits_from_sizes
from ragged.launch import eager


class DenseFsaVec:
    """For each segment of `log_probs`, an automaton with an arc for every class at every frame.

    `log_probs` is [sequence][frame][class], of any float dtype. It is read where it lies, so it
    should not be overwritten while this object is in use. Each row of `supervision_segments` is
    (sequence, first frame, duration); rows may overlap and come in any order. A segment may run up
    to `allow_truncate` frames past the end, and is then cut short.
    """

    @eager
    def __init__(self, log_probs: Tensor, supervision_segments: Tensor, allow_truncate: int = 0) -> None:
        if not isinstance(log_probs, Tensor) or not log_probs.is_floating_point():
            raise TypeError(f"log_probs must be a float tensor, not {getattr(log_probs, 'dtype', type(log_probs))}")
        if log_probs.ndim != 3:
            raise ValueError(f"log_probs must be [sequence][frame][class], not of the shape {list(log_probs.shape)}")
        if log_probs.numel() > MAX_ELEMENTS:
            raise RuntimeError(f"log_probs has {log_probs.numel():,} entries; the limit is {MAX_ELEMENTS:,}")
        sequences, starts, durations = _checked_segments(supervision_segments, log_probs.shape, allow_truncate)
        check_size(int(durations.sum()) + 3 * len(durations), "frames")
        self._log_probs = log_probs if log_probs.dtype == torch.float64 else log_probs.float()
        self._duration = durations.int()
        self._first_rows = (sequences * log_probs.shape[1] + starts).int()  # In log_probs as [row][class].

    @property
    def duration(self) -> Tensor:
        """[segment] its frames, on the CPU."""
        return self._duration.clone()

    @property
    def device(self) -> torch.device:
        return self._log_probs.device

    @property
    @eager
    def scores(self) -> Tensor:
        """A snapshot in k2's layout: label l is column l + 1, and each segment has a last row for the label -1."""
        rows = steps_of(self)[1]
        finals = torch.where(rows < 0, 0.0, -math.inf).to(self._log_probs.dtype)
        return torch.cat([finals[:, None], gather(self._log_probs.flatten(0, 1), rows, -math.inf)], dim=1)

    def dim0(self) -> int:
        return len(self._duration)

    def is_cpu(self) -> bool:
        return self._log_probs.is_cpu

    def is_cuda(self) -> bool:
        return self._log_probs.is_cuda

    def to(self, device: torch.device | str) -> DenseFsaVec:
        log_probs = self._log_probs.to(device)
        if log_probs is self._log_probs:
            return self
        moved = copy.copy(self)
        moved._log_probs = log_probs
        return moved


def steps_of(dense: DenseFsaVec) -> tuple[Tensor, Tensor]:
    """A segment of T frames takes T + 1 steps. Their row splits, and the row that each reads, -1 for a last step."""
    splits, total = splits_from_sizes(dense._duration + 1)
    rows = ranges(splits, total, dense._first_rows, 1)
    rows[splits[1:] - 1] = -1
    return splits.to(dense.device), rows.to(dense.device)


def _checked_segments(segments: Tensor, size: torch.Size, allow_truncate: int) -> tuple[Tensor, Tensor, Tensor]:
    if not isinstance(segments, Tensor) or segments.dtype not in (torch.int32, torch.int64):
        found = getattr(segments, "dtype", type(segments))
        raise TypeError(f"supervision_segments must be an int32 or int64 tensor, not {found}")
    if segments.ndim != 2 or segments.shape[1] != 3:
        raise ValueError(f"supervision_segments must have the shape [segments, 3], not {list(segments.shape)}")
    if allow_truncate < 0:
        raise ValueError(f"allow_truncate cannot be negative, but is {allow_truncate}")
    num_sequences, num_frames, _ = size
    sequences, starts, durations = segments.cpu().long().unbind(1)
    for wrong, problem in (
        ((sequences < 0) | (sequences >= num_sequences), f"its sequence is out of range for {num_sequences}"),
        (durations < 0, "its duration is negative"),
        ((starts < 0) | (starts > num_frames - (durations > 0).long()), f"it starts outside the {num_frames} frames"),
        (
            durations > num_frames + allow_truncate - starts,
            f"it runs past the {num_frames} frames (see allow_truncate)",
        ),
    ):
        if wrong.any():
            row = first_true(wrong)
            raise ValueError(f"supervision_segments[{row}] is {segments[row].tolist()}: {problem}")
    return sequences, starts, durations.minimum(num_frames - starts)
