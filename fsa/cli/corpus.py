"""The files that describe a set of utterances."""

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
                array = np.asarray(archive[name])
                if array.ndim != 2 or array.dtype.kind != "f":
                    raise ValueError(
                        f"{name} must be a [frame][class] array of floats, not {array.dtype} {array.shape}"
                    )
                if num_classes not in (None, array.shape[1]):
                    raise ValueError(f"{name} has {array.shape[1]} classes, but those before it have {num_classes}")
                if not (array < np.inf).all():
                    raise ValueError(f"{name} holds NaN or +inf")
                num_classes = array.shape[1]
                yield name, torch.from_numpy(array.astype(np.float32))
