"""The files that describe a set of utterances."""

import re
import statistics
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property

import numpy as np
from torch import Tensor

from fsa.core.dense import as_frames
from fsa.core.emissions import are_logits
from fsa.core.files import FilePath, naming, numbered_fields, read_text

_VOTERS = 5


def read_transcripts(path: FilePath) -> dict[str, list[str]]:
    """Lines of `id word word ...`."""
    transcripts: dict[str, list[str]] = {}
    for line, (name, *words) in numbered_fields(read_text(path)):
        if name in transcripts:
            raise ValueError(f"{path}: line {line}: the utterance {name!r} is listed twice")
        transcripts[name] = words
    return transcripts


def file_name(utterance: str) -> str:
    """An id as part of a file's name. It cannot lead out of a folder, and two ids never give the same."""
    return re.sub(r'[\x00-\x1f%/\\:*?"<>|]', lambda match: f"%{ord(match[0]):02X}", utterance)


class Emissions:
    """An .npz file with a [frame][class] array of log-probabilities for each utterance, read as needed."""

    def __init__(self, path: FilePath) -> None:
        self._path, self._has_warned = path, False
        with self._reading():
            self._archive = np.lib.npyio.NpzFile(open(path, "rb"), own_fid=True)  # noqa: SIM115
        self.names: list[str] = list(self._archive.files)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        with naming(self._path):
            try:
                yield
            except (zipfile.BadZipFile, zlib.error, EOFError):
                raise ValueError("this is not an .npz file as numpy.savez writes them, or it is damaged") from None

    @cached_property
    def _usual_classes(self) -> int:
        """By a vote among the first few, since the first may be the odd one."""
        shapes: list[tuple[int, ...]] = []
        for name in self.names[:_VOTERS]:
            with suppress(ValueError), self._reading():
                shapes.append(np.shape(self._archive[name]))
        return statistics.mode([shape[1] for shape in shapes if len(shape) == 2] or [0])

    def read(self, name: str) -> Tensor:
        with self._reading():
            frames = _checked_frames(name, np.asarray(self._archive[name]))
            is_raw = are_logits(frames, name)
            if self._usual_classes not in (0, frames.shape[1]):
                raise ValueError(f"{name} has {frames.shape[1]} classes, but others have {self._usual_classes}")
        if is_raw and not self._has_warned:
            warnings.warn(f"{self._path} holds logits, so each frame is normalised with log_softmax", stacklevel=1)
            self._has_warned = True
        return frames.log_softmax(1) if is_raw else frames

    def __iter__(self) -> Iterator[tuple[str, Tensor]]:
        return ((name, self.read(name)) for name in self.names)


def _checked_frames(name: str, array: np.ndarray) -> Tensor:
    if not re.fullmatch(r"[^ \t\r\n]+", name):
        raise ValueError(f"the utterance id {name!r} is empty or has white space, so a transcript could not hold it")
    if array.ndim != 2 or array.dtype.kind != "f":
        raise ValueError(f"{name} must be a [frame][class] array of floats, not {array.dtype} {array.shape}")
    return as_frames(array, name).float()
