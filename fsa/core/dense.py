"""A network's output, seen as automata."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate, repeat
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from ragged import RaggedShape, RaggedTensor
from ragged.arguments import checked
from ragged.indexes import MAX_ELEMENTS, check_size, first_true, gather, ranges, splits_from_sizes, uploaded
from ragged.launch import eager
from ragged.shape import shape_of


class DenseFsaVec:
    """For each segment of `log_probs`, an automaton with an arc for every class at every frame.

    `log_probs` is [sequence][frame][class], of any float dtype. It is read where it lies, so it
    should not be overwritten while this object is in use. Each row of `supervision_segments` is
    (sequence, first frame, duration); rows may overlap and come in any order. A segment may run up
    to `allow_truncate` frames past the end, and is then cut short.
    """

    # Lengths of a padded batch that are on a GPU, and that the host has not waited for.
    _unread_lengths: Tensor | None = None
    # Under `torch.compile`: the lengths or the supervision segments, and `allow_truncate`.
    _unchecked: tuple[Tensor, int] | None = None

    @checked
    def __init__(self, log_probs: Tensor, supervision_segments: Tensor, allow_truncate: int = 0) -> None:
        if is_dynamo_compiling():
            self._output, self._unchecked = log_probs, (supervision_segments, allow_truncate)
        else:
            self._check(log_probs, supervision_segments, allow_truncate)

    @eager
    def _check(self, log_probs: Any, supervision_segments: Any, allow_truncate: Any) -> None:
        if not isinstance(log_probs, Tensor) or not log_probs.is_floating_point():
            raise TypeError(f"log_probs must be a float tensor, not {getattr(log_probs, 'dtype', type(log_probs))}")
        if log_probs.ndim != 3:
            raise ValueError(f"log_probs must be [sequence][frame][class], not of the shape {list(log_probs.shape)}")
        self._adopt(log_probs)
        sequences, starts, durations = _checked_segments(supervision_segments, log_probs.shape, allow_truncate)
        check_size(int(durations.sum()) + 3 * len(durations), "frames")
        self._segments = (sequences * log_probs.shape[1] + starts).tolist(), durations.tolist()

    def _adopt(self, log_probs: Tensor) -> None:
        if log_probs.numel() > MAX_ELEMENTS:
            raise RuntimeError(f"log_probs has {log_probs.numel():,} entries; the limit is {MAX_ELEMENTS:,}")
        self._output = log_probs if log_probs.itemsize > 1 else log_probs.float()  # No kernel reads 8-bit floats.

    @cached_property
    def _segments(self) -> tuple[list[int], list[int]]:
        """[segment] its first row, in the output as [row][class], and its frames."""
        if self._unchecked is not None:
            given, overrun = self._unchecked
            dense = (
                DenseFsaVec(self._output, given, overrun)
                if given.ndim > 1
                else from_padded(self._output, given, "dense")
            )
            return dense._segments
        if self._unread_lengths is None:  # It was pickled with the tensors alone.
            return self._first_rows.tolist(), self._duration.tolist()
        return from_padded(self._output, self._unread_lengths, "dense")._segments

    @cached_property
    def _first_rows(self) -> Tensor:
        return torch.from_numpy(np.array(self._segments[0], np.int32))

    @cached_property
    def _duration(self) -> Tensor:
        return torch.from_numpy(np.array(self._segments[1], np.int32))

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
        """The device of the network's output."""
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
        """How `scores` is laid out, with k2's methods `shape`, `dim0` and `scores_dim1`."""
        return DenseLayout(self)

    def __str__(self) -> str:
        return self.dense_fsa_vec.to_str()

    def dim0(self) -> int:
        """The number of segments."""
        return len(self._segments[1] if self._unread_lengths is None else self._unread_lengths)

    def is_cpu(self) -> bool:
        """Whether the network's output is on the CPU."""
        return self._output.is_cpu

    def is_cuda(self) -> bool:
        """Whether the network's output is on a GPU."""
        return self._output.is_cuda

    def to(self, device: torch.device | str) -> DenseFsaVec:
        """The same segments on `device`, or this object if it is there already. Gradients pass through."""
        return self._reading(self._output.to(device))

    def _reading(self, output: Tensor) -> DenseFsaVec:
        """The same segments of another tensor of the same shape."""
        if output is self._output:
            return self
        if self._unchecked is not None:
            return unchecked(output, *self._unchecked)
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


Lengths = Tensor | np.ndarray | Sequence[int]
NetworkOutput = DenseFsaVec | RaggedTensor | Tensor | np.ndarray | Sequence[Any]


def unchecked(output: Tensor, lengths_or_segments: Tensor, allow_truncate: int = 0) -> DenseFsaVec:
    """For `torch.compile`, which cannot look at them."""
    dense = DenseFsaVec.__new__(DenseFsaVec)
    dense._output, dense._unchecked = output, (lengths_or_segments, allow_truncate)
    return dense


def with_segments(output: Tensor, first_rows: list[int], durations: list[int]) -> DenseFsaVec:
    """From segments that are known to lie within the output."""
    dense = DenseFsaVec.__new__(DenseFsaVec)
    dense._adopt(output)
    check_size(sum(durations) + 3 * len(durations), "frames")
    dense._segments = first_rows, durations
    return dense


@eager
def as_dense(
    output: NetworkOutput, name: str = "dense", lengths: Lengths | None = None, may_wait: bool = True
) -> DenseFsaVec:
    """A DenseFsaVec from any form of a network's output, which errors call `name`. docs/losses.md lists the forms.

    Without `may_wait`, lengths that are on the output's GPU stay there, unchecked, until the host needs them.
    """
    if _is_pair(output) and lengths is None:
        output, lengths = output  # type: ignore[misc]
    if isinstance(output, (Tensor, np.ndarray)):
        if lengths is None:
            raise TypeError(f"{name} is a padded tensor, so lengths must be given; or give a list of utterances")
        if not may_wait and _is_on_one_gpu(output, lengths):
            return _with_unread_lengths(output, lengths)  # type: ignore[arg-type]
        return from_padded(output, lengths, name)
    if lengths is not None:
        raise TypeError(f"lengths go only with a padded tensor, and {name} is a {type(output).__name__}")
    if isinstance(output, DenseFsaVec):
        return output
    if isinstance(output, RaggedTensor):
        if output.num_axes != 2 or output.values.ndim != 2:
            raise ValueError(
                f"{name} must be [utterance][frame] with values of [frame][class], "
                f"but has {output.num_axes} axes and values of the shape {list(output.values.shape)}"
            )
        return _of_rows(output.values, output.shape.row_splits(1).cpu().diff().tolist())
    if not isinstance(output, Sequence):
        raise TypeError(
            f"{name} must be of type DenseFsaVec, not {type(output).__name__}; "
            "or else a pair of a tensor and its lengths, a RaggedTensor or a list of utterances"
        )
    return _from_list(list(output), name)


def _is_pair(output: Any) -> bool:
    """As against a list of two utterances, in which the second is a matrix too."""
    if not (isinstance(output, (tuple, list)) and len(output) == 2 and isinstance(output[0], (Tensor, np.ndarray))):
        return False
    return output[0].ndim == 3 or getattr(output[1], "ndim", 1) < 2


def _is_on_one_gpu(output: Any, lengths: Any) -> bool:
    """Whether these are a padded batch and its lengths, with nothing wrong that the host can see."""
    if not (isinstance(lengths, Tensor) and lengths.is_cuda and isinstance(output, Tensor)):
        return False
    is_batch = output.is_floating_point() and output.ndim == 3 and lengths.shape == output.shape[:1]
    return is_batch and lengths.dtype in (torch.int32, torch.int64) and lengths.device == output.device


def _with_unread_lengths(output: Tensor, lengths: Tensor) -> DenseFsaVec:
    dense = DenseFsaVec.__new__(DenseFsaVec)
    dense._adopt(output)
    dense._unread_lengths = lengths.to(torch.int64, copy=True, memory_format=torch.contiguous_format)
    return dense


def _as_floats(values: Any, name: str) -> Tensor:
    if isinstance(values, np.ndarray) and values.dtype.kind == "f":
        native = np.dtype(f"f{min(values.itemsize, 8)}")  # Torch has no other byte order, and nothing wider.
        return torch.from_numpy(np.require(values, native, ["C", "W"]))
    if not (isinstance(values, Tensor) and values.is_floating_point()):
        raise TypeError(f"{name} must be a float tensor or array, not {getattr(values, 'dtype', type(values))}")
    return values


def from_padded(
    padded: Tensor | np.ndarray, lengths: Lengths, name: str, lengths_name: str = "lengths", overrun: int = 0
) -> DenseFsaVec:
    """A length may pass the end by `overrun` frames."""
    log_probs = _as_floats(padded, name)
    if log_probs.ndim != 3:
        raise ValueError(f"{name} must be [utterance][frame][class], not of the shape {list(log_probs.shape)}")
    count, frames, _ = log_probs.shape
    hint = f" frames; {name} must be [utterance][frame][class], and not transposed"
    most = frames + overrun if frames else 0
    durations = list(map(min, listed_lengths(lengths, count, lengths_name, most, hint), repeat(frames)))
    return with_segments(log_probs, [i * frames for i in range(count)], durations)


def end_to_end(dense: DenseFsaVec) -> DenseFsaVec:
    """The same segments, one after another in a single sequence that has no other frames. Gradients pass through."""
    rows, (first_rows, durations) = dense._output.flatten(0, 1), dense._segments
    if [*first_rows, len(rows)] != list(accumulate(durations, initial=0)):
        chosen = ranges(*splits_from_sizes(dense._duration), dense._first_rows, 1)
        rows = gather(rows, uploaded(chosen, rows.device))
    return _of_rows(rows, durations)


def _of_rows(rows: Tensor, lengths: list[int]) -> DenseFsaVec:
    return with_segments(_as_floats(rows, "log_probs")[None], list(accumulate(lengths, initial=0))[:-1], lengths)


def _from_list(utterances: list[Any], name: str) -> DenseFsaVec:
    """A list whose members are all alike takes no Python call for each."""
    kinds = set(map(type, utterances))
    are_arrays = all(issubclass(kind, (Tensor, np.ndarray)) for kind in kinds)
    if len(kinds) > 1 or not are_arrays or len({(each.dtype, each.shape[1:]) for each in utterances}) > 1:
        utterances = [_as_matrix(each, f"{name}[{i}]") for i, each in enumerate(utterances)]
        for i, each in enumerate(utterances):
            if each.shape[1] != utterances[0].shape[1]:
                raise ValueError(f"{name}[{i}] has {each.shape[1]} classes, but the first has {utterances[0].shape[1]}")
    if not utterances:
        return _of_rows(torch.zeros((0, 0), device="cpu"), [])
    _as_matrix(utterances[0], f"{name}[0]")
    lengths = [each.shape[0] for each in utterances]
    if isinstance(utterances[0], np.ndarray):
        return _of_rows(_as_floats(np.concatenate(utterances), name), lengths)
    if len(devices := {each.device for each in utterances}) > 1:
        raise ValueError(f"mixed devices: {name} has utterances on {' and '.join(sorted(map(str, devices)))}")
    return _of_rows(torch.cat(utterances) if len(utterances) > 1 else utterances[0], lengths)


def _as_matrix(frames: Any, name: str) -> Tensor:
    frames = _as_floats(frames, name)
    if frames.ndim != 2:
        raise ValueError(f"{name} must be [frame][class], not of the shape {list(frames.shape)}")
    return frames


def as_frames(chunk: Tensor | np.ndarray, name: str, num_classes: int | None = None) -> Tensor:
    """One utterance's [frame][class] scores, or a chunk of them, as float32 or float64 with no NaN or +inf."""
    frames = _as_matrix(chunk, name).detach()
    if num_classes not in (None, frames.shape[1]):
        raise ValueError(f"{name} has {frames.shape[1]} classes, but the stream's earlier chunks had {num_classes}")
    rounded = frames.float()
    if rounded.numel() and not float(rounded.max()) < math.inf:
        raise ValueError(f"{name} holds NaN or +inf in frame {first_true(~(rounded < math.inf))}")
    return frames if frames.dtype == torch.float64 else rounded


def checked_lengths(given: Lengths, count: int | None, name: str, most: int = MAX_ELEMENTS, hint: str = "") -> Tensor:
    """A caller's length for each of `count` utterances, or of any number, as int64 on the CPU."""
    return torch.tensor(listed_lengths(given, count, name, most, hint), dtype=torch.int64, device="cpu")


def listed_lengths(given: Lengths, count: int | None, name: str, most: int, hint: str) -> list[int]:
    is_plain = type(given) is list and len(given) == count and {*map(type, given)} == {int}
    lengths = cast(list[int], given) if is_plain else _length_tensor(given, count, name).tolist()
    for row, length in enumerate(lengths):
        if not 0 <= length <= most:
            if length < 0:
                raise ValueError(f"{name}[{row}] must be 0 or more, but is negative: {length}")
            raise ValueError(f"{name}[{row}] is {length}, but there is room for only {most}{hint}")
    return lengths


def _length_tensor(given: Lengths, count: int | None, name: str) -> Tensor:
    try:
        lengths = given if isinstance(given, Tensor) else torch.tensor(given, device="cpu")
    except (TypeError, ValueError, RuntimeError) as error:
        raise TypeError(f"{name} must be a tensor or a list of integers: {error}") from error
    if lengths.numel() and (lengths.is_floating_point() or lengths.is_complex() or lengths.dtype == torch.bool):
        raise TypeError(f"{name} must be integers, not {lengths.dtype}")
    if lengths.ndim != 1 or count not in (None, len(lengths)):
        each = "utterance" if count is None else f"of {count} utterances"
        raise ValueError(f"{name} needs an entry for each {each}, not the shape {list(lengths.shape)}")
    return lengths


def step_splits_of(dense: DenseFsaVec) -> Tensor:
    """The first result of `steps_of`, on the CPU."""
    splits = np.zeros(dense.dim0() + 1, np.int32)
    (dense._duration.numpy() + 1).cumsum(out=splits[1:])
    return torch.from_numpy(splits)


def steps_of(dense: DenseFsaVec) -> tuple[Tensor, Tensor]:
    """A segment of T frames takes T + 1 steps. Their row splits, and the row that each reads, -1 for a last step."""
    splits = step_splits_of(dense)
    rows = ranges(splits, int(splits[-1]), dense._first_rows, 1)
    rows[splits[1:] - 1] = -1
    return uploaded(splits, dense.device), uploaded(rows, dense.device)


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
