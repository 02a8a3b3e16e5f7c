"""Checks the callers' arguments, on which the kernels rely for memory safety.

What is on the host is refused at once. Without `may_wait`, a fault on a GPU is made harmless, and noted in `Extents`.
"""

import math
import operator
from typing import NamedTuple

import torch
from torch import Tensor

from fsa.losses.formats import check_floats
from ragged.indexes import check_same_device, check_size, count_up, uploaded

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
    on_host: Tensor | None = None  # The same, if the host has it.
    faults: Tensor | None = None  # [utterance] whether its input is wrong

    def with_faults(self, faults: Tensor) -> "Extents":
        return self._replace(faults=faults if self.faults is None else self.faults | faults)

    def spoiled(self, totals: Tensor) -> Tensor:
        """[utterance] `totals`, with NaN for each fault."""
        return totals if self.faults is None else totals.masked_fill(self.faults, math.nan)

    def beside(self, tensor: Tensor) -> "Extents":
        """On the host, if both it and `tensor` are."""
        return self._replace(boundary=self.on_host) if tensor.is_cpu and self.on_host is not None else self

    def unbounded(self) -> "Extents":
        """The same sizes, with nothing counted as padding."""
        return self._replace(
            boundary=_whole(len(self.boundary), self.symbols, self.frames, self.boundary.device), on_host=None
        )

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


def _whole(batch: int, symbols: int, frames: int, device: torch.device) -> Tensor:
    boundary = torch.zeros((batch, 4), dtype=torch.int32, device=device)
    boundary[:, 2].fill_(symbols)
    boundary[:, 3].fill_(frames)
    return boundary


def extents_of(
    boundary: Tensor | None, batch: int, symbols: int, frames: int, device: torch.device, may_wait: bool = True
) -> Extents:
    check_size(symbols + frames + 2, "symbols and frames")
    if boundary is None:
        whole = _whole(batch, symbols, frames, torch.device("cpu"))
        return Extents(
            symbols, frames, whole if whole.device == device else _whole(batch, symbols, frames, device), whole
        )
    check_ints(boundary, "boundary", batch=batch, bounds=4)
    begins, ends = boundary[:, :2], boundary[:, 2:]
    wrong = ((begins < 0) | (begins > ends)).any(1) | (ends[:, 0] > symbols) | (ends[:, 1] > frames)
    if not (may_wait or boundary.is_cpu or boundary.device != device):
        return Extents(symbols, frames, boundary.masked_fill(wrong[:, None], 0).int().contiguous(), None, wrong)
    cause = f"but needs 0 <= s_begin <= s_end <= {symbols} and 0 <= t_begin <= t_end <= {frames}"
    check_entries(boundary, "boundary", wrong, cause, ValueError)
    on_host = boundary.to("cpu", torch.int32, copy=True, memory_format=torch.contiguous_format)
    return Extents(symbols, frames, uploaded(on_host, device), on_host)


class Transcripts(NamedTuple):
    """What is to be scored, checked against the number of classes."""

    symbols: Tensor  # int32 [utterance][symbol], in range even in padding
    blank: int
    extents: Extents

    def unbounded(self) -> "Transcripts":
        return self._replace(extents=self.extents.unbounded())


def transcripts_of(
    symbols: Tensor, termination_symbol: int, boundary: Tensor | None, scores: Tensor, may_wait: bool = True
) -> Transcripts:
    """`scores` is [utterance][frame]...[class]."""
    check_ints(symbols, "symbols", batch=len(scores), symbols=None)
    classes = check_size(scores.shape[-1], "classes")
    if not hasattr(termination_symbol, "__index__"):
        raise TypeError(f"termination_symbol must be an integer, not {type(termination_symbol).__name__}")
    blank = operator.index(termination_symbol)
    if not 0 <= blank < classes:
        raise IndexError(f"termination_symbol is {blank}, out of range for {classes} classes")
    extents = extents_of(boundary, len(scores), symbols.shape[1], scores.shape[1], scores.device, may_wait)
    near = extents.beside(symbols)
    if symbols.is_cpu and extents.on_host is None:  # Only the GPU's boundary can tell a bad symbol from padding.
        may_wait = may_wait or bool(((symbols < 0) | (symbols >= classes)).any())
    symbols = uploaded(symbols, near.boundary.device)
    unknown = (symbols < 0) | (symbols >= classes)
    if may_wait or symbols.is_cpu:
        check_entries(symbols, "symbols", unknown & near.used_symbols(), f"out of range for {classes} classes")
    else:
        extents = extents.with_faults((unknown & near.used_symbols()).any(1))
    return Transcripts(uploaded(symbols.masked_fill(unknown, blank).int().contiguous(), scores.device), blank, extents)


def band_starts(ranges: Tensor, extents: Extents, width: int, may_wait: bool = True) -> tuple[Tensor, Extents]:
    """int32 [utterance][frame] -> the first s of its range. In padding, it is only kept within the grid."""
    check_ints(ranges, "ranges", batch=len(extents.boundary), frames=extents.frames, s_range=width)
    if not 1 <= width <= extents.symbols + 1:
        raise ValueError(f"ranges must be 1 to {extents.symbols + 1} wide for {extents.symbols} symbols, not {width}")
    near, may_wait = extents.beside(ranges), may_wait or ranges.is_cpu
    ranges = uploaded(ranges, near.boundary.device)
    starts = ranges[:, :, 0].clamp(0, extents.symbols + 1 - width)
    wrong = (ranges != starts[:, :, None] + count_up(width, ranges.device)).any(2) & near.used_frames()
    if may_wait:
        check_entries(ranges, "ranges", wrong, f"but must count up by ones within 0 to {extents.symbols}", ValueError)
    else:
        extents = extents.with_faults(wrong.any(1))
    return uploaded(starts.int().contiguous(), extents.boundary.device), extents
