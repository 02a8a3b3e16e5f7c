"""The files that describe a set of utterances."""

import math
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from fsa.core.files import FilePath, naming, numbered_fields, read_text


def read_transcripts(path: FilePath) -> dict[str, list[str]]:
    """Lines of `id word word ...`."""
    transcripts: dict[str, list[str]] = {}
    for line, (name, *words) in numbered_fields(read_text(path)):
        if name in transcripts:
            raise ValueError(f"{path}: line {line}: the utterance {name!r} is listed twice")
        transcripts[name] = words
    return transcripts


class Emissions:
    """An .npz file with a [frame][class] array of log-probabilities for each utterance, read as needed."""

    def __init__(self, path: FilePath) -> None:
        self._path = path
        with self._open() as archive:
            self.names: list[str] = list(archive.files)

    @contextmanager
    def _open(self) -> Iterator[np.lib.npyio.NpzFile]:
        with naming(self._path), open(self._path, "rb") as file:
            try:
                yield np.lib.npyio.NpzFile(file)
            except (zipfile.BadZipFile, zlib.error, EOFError):
                raise ValueError("this is not an .npz file as numpy.savez writes them, or it is damaged") from None

    def __iter__(self) -> Iterator[tuple[str, Tensor]]:
        num_classes = None
        with self._open() as archive:
            for name in self.names:
                frames = _checked_frames(name, np.asarray(archive[name]))
                if num_classes not in (None, frames.shape[1]):
                    raise ValueError(f"{name} has {frames.shape[1]} classes, but those before it have {num_classes}")
                num_classes = frames.shape[1]
                yield name, frames


def _checked_frames(name: str, array: np.ndarray) -> Tensor:
    """Logits pass, since adding a number to a whole frame changes no path's rank."""
    if not re.fullmatch(r"[^ \t\r\n]+", name):
        raise ValueError(f"the utterance id {name!r} is empty or has white space, so a transcript could not hold it")
    if array.ndim != 2 or array.dtype.kind != "f":
        raise ValueError(f"{name} must be a [frame][class] array of floats, not {array.dtype} {array.shape}")
    frames = torch.from_numpy(array.astype(np.float32))
    if not (frames < math.inf).all():
        raise ValueError(f"{name} holds NaN or +inf")
    if frames.numel() and frames.min() >= 0 and any(_near_zero(frames.sum(dim) - 1) for dim in (0, 1)):
        raise ValueError(f"{name} holds probabilities; save their logs")
    if min(frames.shape) > 1 and _near_zero(frames.logsumexp(0)) and not _near_zero(frames.logsumexp(1)):
        raise ValueError(f"{name} is [class][frame]; save it transposed, as [frame][class]")
    return frames


def _near_zero(values: Tensor) -> bool:
    return bool(values.abs().max() < 0.02)  # Well above the rounding of float16.
