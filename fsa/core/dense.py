"""A network's output, seen as automata."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ragged import RaggedShape, RaggedTensor
from ragged.indexes import MAX_ELEMENTS, check_size, gather, ranges, splits_from_sizes
from ragged.launch import eager
from ragged.shape import shape_of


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
        self._output = log_probs if log_probs.itemsize > 1 else log_probs.float()  # No kernel reads 8-bit floats.
        self._duration = torch.from_numpy(durations.astype(np.int32))
        first_rows = sequences * log_probs.shape[1] + starts  # In log_probs as [row][class].
        self._first_rows = torch.from_numpy(first_rows.astype(np.int32))

    @property
    def _log_probs(self) -> Tensor:
        """The output as float32 or float64. For half precision, each use makes a copy."""
        return self._output if self._output.dtype == torch.float64 else self._output.float()

    @property
    def duration(self) -> Tensor:
        """[segment] its frames, on the CPU."""
        return self._duration.clone()

    @property
    def device(self) -> torch.device:
        return self._output.device

    @property
    @eager
    def scores(self) -> Tensor:
        """A snapshot in k2's layout: label l is column l + 1, and each segment has a last row for the label -1."""
        rows, log_probs = steps_of(self)[1], self._log_probs
        finals = torch.where(rows < 0, 0.0, -math.inf).to(log_probs.dtype)
        return torch.cat([finals[:, None], gather(log_probs.flatten(0, 1), rows, -math.inf)], dim=1)

    @property
    def dense_fsa_vec(self) -> DenseLayout:
        return DenseLayout(self)

    def __str__(self) -> str:
        return self.dense_fsa_vec.to_str()

    def dim0(self) -> int:
        return len(self._duration)

    def is_cpu(self) -> bool:
        return self._output.is_cpu

    def is_cuda(self) -> bool:
        return self._output.is_cuda

    def to(self, device: torch.device | str) -> DenseFsaVec:
        return self._reading(self._output.to(device))

    def _reading(self, output: Tensor) -> DenseFsaVec:
        """The same segments of another tensor of the same shape."""
        if output is self._output:
            return self
        other = copy.copy(self)
        other._output = output
        return other


class DenseLayout:
    """How `DenseFsaVec.scores` is laid out: k2's inner `dense_fsa_vec`."""

    def __init__(self, dense: DenseFsaVec) -> None:
        self._dense = dense

    def shape(self) -> RaggedShape:
        """[segment][row of `scores`]"""
        splits, total = splits_from_sizes(self._dense._duration + 1)
        return shape_of([splits.to(self._dense.device)], total)

    def dim0(self) -> int:
        return self._dense.dim0()

    def scores_dim1(self) -> int:
        return self._dense._output.shape[2] + 1

    def to(self, device: torch.device | str) -> DenseLayout:
        return DenseLayout(self._dense.to(device))

    def to_str(self) -> str:
        def listed(values: Tensor, form: str) -> str:
            return "[ " + "".join(f"{value:{form}} " for value in values.tolist()) + "]\n"

        shape, device = self.shape(), self._dense.device
        return (
            f"num_axes: 2\ndevice_type: k{device.type.title()}\n"
            f"device_id: {-1 if device.index is None else device.index}\n"
            f"row_splits1: {listed(shape.row_splits(1), 'd')}row_ids1: {listed(shape.row_ids(1), 'd')}"
            f"scores:\n[{''.join(listed(row, 'g') for row in self._dense.scores.cpu())}]\n"
        )


NetworkOutput = DenseFsaVec | RaggedTensor | tuple[Tensor, Tensor | Sequence[int]]


@eager
def as_dense(output: NetworkOutput, name: str = "dense") -> DenseFsaVec:
    """A DenseFsaVec from any form of a network's output. Errors call it `name`.

    The other forms are a pair of [utterance][frame][class] log-probabilities and their lengths, and a
    RaggedTensor, [utterance][frame], whose values are [frame][class].
    """
    if isinstance(output, DenseFsaVec):
        return output
    if isinstance(output, RaggedTensor):
        if output.num_axes != 2 or output.values.ndim != 2:
            raise ValueError(
                f"{name} must be [utterance][frame] with values of [frame][class], "
                f"but has {output.num_axes} axes and values of the shape {list(output.values.shape)}"
            )
        splits = output.shape.row_splits(1).cpu()
        columns = [torch.zeros_like(splits[1:]), splits[:-1], splits.diff()]
        return DenseFsaVec(output.values[None], torch.stack(columns, dim=1))
    if not (isinstance(output, (tuple, list)) and len(output) == 2 and isinstance(output[0], Tensor)):
        raise TypeError(
            f"{name} must be a DenseFsaVec, a (log_probs, lengths) pair or a RaggedTensor, not {type(output).__name__}"
        )
    log_probs = output[0]
    if log_probs.ndim != 3:
        raise ValueError(f"log_probs must be [utterance][frame][class], not of the shape {list(log_probs.shape)}")
    hint = " frames; log_probs must be [utterance][frame][class], and not transposed"
    lengths = checked_lengths(output[1], len(log_probs), "lengths", log_probs.shape[1], hint)
    columns = [torch.arange(len(lengths), device="cpu"), torch.zeros_like(lengths), lengths]
    return DenseFsaVec(log_probs, torch.stack(columns, dim=1))


def checked_lengths(
    given: Tensor | Sequence[int], count: int, name: str, most: int = MAX_ELEMENTS, hint: str = ""
) -> Tensor:
    """A caller's length for each of `count` utterances, as int64 on the CPU."""
    try:
        lengths = given if isinstance(given, Tensor) else torch.as_tensor(given, device="cpu")
    except (TypeError, ValueError, RuntimeError) as error:
        raise TypeError(f"{name} must be a tensor or a list of integers: {error}") from error
    if lengths.numel() and (lengths.is_floating_point() or lengths.is_complex() or lengths.dtype == torch.bool):
        raise TypeError(f"{name} must be integers, not {lengths.dtype}")
    if lengths.shape != (count,):
        raise ValueError(f"{name} needs an entry for each of {count} utterances, not the shape {list(lengths.shape)}")
    lengths = lengths.to("cpu", torch.int64)
    for row, length in enumerate(lengths.tolist()):
        if not 0 <= length <= most:
            problem = "which is negative" if length < 0 else f"but there is room for only {most}{hint}"
            raise ValueError(f"{name}[{row}] is {length}, {problem}")
    return lengths


def steps_of(dense: DenseFsaVec) -> tuple[Tensor, Tensor]:
    """A segment of T frames takes T + 1 steps. Their row splits, and the row that each reads, -1 for a last step."""
    splits, total = splits_from_sizes(dense._duration + 1)
    rows = ranges(splits, total, dense._first_rows, 1)
    rows[splits[1:] - 1] = -1
    return splits.to(dense.device), rows.to(dense.device)


def _checked_segments(segments: Tensor, size: torch.Size, allow_truncate: int) -> list[np.ndarray]:
    """Sequences, starts and durations. NumPy costs least on arrays so small."""
    if not isinstance(segments, Tensor) or segments.dtype not in (torch.int32, torch.int64):
        found = getattr(segments, "dtype", type(segments))
        raise TypeError(f"supervision_segments must be an int32 or int64 tensor, not {found}")
    if segments.ndim != 2 or segments.shape[1] != 3:
        raise ValueError(f"supervision_segments must have the shape [segments, 3], not {list(segments.shape)}")
    if allow_truncate < 0:
        raise ValueError(f"allow_truncate cannot be negative, but is {allow_truncate}")
    num_sequences, num_frames, _ = size
    sequences, starts, durations = np.array(segments.tolist(), np.int64).reshape(-1, 3).T
    for wrong, problem in (
        ((sequences < 0) | (sequences >= num_sequences), f"its sequence is out of range for {num_sequences}"),
        (durations < 0, "its duration is negative"),
        ((starts < 0) | (starts > num_frames - (durations > 0)), f"it starts outside the {num_frames} frames"),
        (
            durations - (num_frames - starts) > allow_truncate,
            f"it runs past the {num_frames} frames (see allow_truncate)",
        ),
    ):
        if wrong.any():
            row = int(wrong.argmax())
            raise ValueError(f"supervision_segments[{row}] is {segments[row].tolist()}: {problem}")
    return [sequences, starts, np.minimum(durations, num_frames - starts)]
