"""Checks the callers' arguments, on which the kernels rely for memory safety."""

import operator
from typing import NamedTuple

import torch
from torch import Tensor

from fsa.losses.formats import check_floats
from ragged.indexes import check_same_device, check_size, count_up

RNNT_TYPES = ("regular", "modified", "constrained")


def check_rnnt_type(rnnt_type: str) -> None:
    if rnnt_type not in RNNT_TYPES:
        raise ValueError(f"rnnt_type must be 'regular', 'modified' or 'constrained', not {rnnt_type!r}")


def check_shape(tensor: Tensor, name: str, **sizes: int | None) -> None:
    """`sizes` names each dimension, with None for one of any size."""
    if tensor.ndim != len(sizes) or any(size not in (None, found) for size, found in zip(sizes.values(), tensor.shape)):
        wanted = ", ".join(axis if size is None else f"{axis}={size}" for axis, size in sizes.items())
        raise ValueError(f"{name} must have the shape [{wanted}], not {list(tensor.shape)}")


def check_scores(tensor: Tensor, name: str, **sizes: int | None) -> None:
    check_floats(tensor, name)
    check_shape(tensor, name, **sizes)


def check_ints(tensor: Tensor, name: str, **sizes: int | None) -> None:
    if not isinstance(tensor, Tensor) or tensor.dtype not in (torch.int32, torch.int64):
        raise TypeError(f"{name} must be an int32 or int64 tensor, not {getattr(tensor, 'dtype', type(tensor))}")
    check_shape(tensor, name, **sizes)


def check_entries(tensor: Tensor, name: str, wrong: Tensor, cause: str, error: type[Exception] = IndexError) -> None:
    """Raise for the first entry, or row, of `tensor` that is marked in `wrong`."""
    if wrong.any():
        position = wrong.nonzero()[0].tolist()
        raise error(f"{name}{position} is {tensor[tuple(position)].tolist()}, {cause}")


def check_px_and_py(px: Tensor, py: Tensor, px_name: str = "px", py_name: str = "py") -> None:
    check_scores(px, px_name, batch=None, symbols=None, frames=None)
    check_scores(py, py_name, batch=len(px), positions=px.shape[1] + 1, frames=None)
    if px.shape[2] - py.shape[2] not in (0, 1):
        raise ValueError(f"{px_name} has {px.shape[2]} frames; it needs {py_name}'s {py.shape[2]}, or one more")
    check_same_device(**{px_name: px.device, py_name: py.device})


class Extents(NamedTuple):
    """The padded sizes of a batch, and the part of them that each utterance uses."""

    symbols: int
    frames: int
    boundary: Tensor  # int32 [utterance][s_begin, t_begin, s_end, t_end], and a copy of the caller's

    def unbounded(self) -> "Extents":
        """The same sizes, with nothing counted as padding."""
        whole = self.boundary.new_tensor([0, 0, self.symbols, self.frames])
        return self._replace(boundary=whole.repeat(len(self.boundary), 1))

    def lengths(self) -> tuple[Tensor, ...]:
        """[utterance] symbols, and [utterance] frames."""
        return (self.boundary[:, 2:] - self.boundary[:, :2]).unbind(1)

    def _within(self, size: int, column: int, extra: int = 0) -> Tensor:
        steps = count_up(size, self.boundary.device)
        return (self.boundary[:, column, None] <= steps) & (steps < self.boundary[:, column + 2, None] + extra)

    def used_symbols(self) -> Tensor:
        """[utterance][symbol]"""
        return self._within(self.symbols, 0)

    def used_positions(self) -> Tensor:
        """[utterance][symbol + 1]"""
        return self._within(self.symbols + 1, 0, extra=1)

    def used_frames(self) -> Tensor:
        """[utterance][frame]"""
        return self._within(self.frames, 1)


def extents_of(boundary: Tensor | None, batch: int, symbols: int, frames: int, device: torch.device) -> Extents:
    check_size(symbols + frames + 2, "symbols and frames")
    if boundary is None:
        return Extents(symbols, frames, torch.empty((batch, 4), dtype=torch.int32, device=device)).unbounded()
    check_ints(boundary, "boundary", batch=batch, bounds=4)
    begins, ends = boundary[:, :2], boundary[:, 2:]
    wrong = ((begins < 0) | (begins > ends) | (ends > ends.new_tensor([symbols, frames]))).any(1)
    cause = f"but needs 0 <= s_begin <= s_end <= {symbols} and 0 <= t_begin <= t_end <= {frames}"
    check_entries(boundary, "boundary", wrong, cause, ValueError)
    return Extents(symbols, frames, boundary.to(device, torch.int32, copy=True, memory_format=torch.contiguous_format))


class Transcripts(NamedTuple):
    """What is to be scored, checked against the number of classes."""

    symbols: Tensor  # int32 [utterance][symbol], in range even in padding
    blank: int
    extents: Extents

    def unbounded(self) -> "Transcripts":
        return self._replace(extents=self.extents.unbounded())


def transcripts_of(symbols: Tensor, termination_symbol: int, boundary: Tensor | None, scores: Tensor) -> Transcripts:
    """`scores` is [utterance][frame]...[class]."""
    check_ints(symbols, "symbols", batch=len(scores), symbols=None)
    classes = check_size(scores.shape[-1], "classes")
    if not hasattr(termination_symbol, "__index__"):
        raise TypeError(f"termination_symbol must be an integer, not {type(termination_symbol).__name__}")
    blank = operator.index(termination_symbol)
    if not 0 <= blank < classes:
        raise IndexError(f"termination_symbol is {blank}, out of range for {classes} classes")
    extents = extents_of(boundary, len(scores), symbols.shape[1], scores.shape[1], scores.device)
    symbols = symbols.to(scores.device)
    unknown = (symbols < 0) | (symbols >= classes)
    check_entries(symbols, "symbols", unknown & extents.used_symbols(), f"out of range for {classes} classes")
    return Transcripts(symbols.masked_fill(unknown, blank).int().contiguous(), blank, extents)


def band_starts(ranges: Tensor, extents: Extents, width: int) -> Tensor:
    """int32 [utterance][frame] -> the first s of its range. In padding, it is only kept within the grid."""
    check_ints(ranges, "ranges", batch=len(extents.boundary), frames=extents.frames, s_range=width)
    if not 1 <= width <= extents.symbols + 1:
        raise ValueError(f"ranges must be 1 to {extents.symbols + 1} wide for {extents.symbols} symbols, not {width}")
    ranges = ranges.to(extents.boundary.device)
    starts = ranges[:, :, 0].clamp(0, extents.symbols + 1 - width)
    wrong = (ranges != starts[:, :, None] + count_up(width, ranges.device)).any(2) & extents.used_frames()
    check_entries(ranges, "ranges", wrong, f"but must count up by ones within 0 to {extents.symbols}", ValueError)
    return starts.int().contiguous()
