"""The files that describe a set of utterances."""

import argparse
import hashlib
import json
import math
import re
import shutil
import statistics
import warnings
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Protocol

import numpy as np
from torch import Tensor

from fsa.core.dense import as_frames
from fsa.core.emissions import are_logits
from fsa.core.files import FilePath, atomic_write, naming, numbered_fields, read_text, split_words

_VOTERS = 5
_FRAME_SECONDS = 0.02
_FORMAT, _VERSION = "ragged-fsa emissions", 1  # In the archive's comment, which NumPy passes over.
_BLOCK_CELLS = 1 << 20


class Corpus(Protocol):
    """Utterances, as audio or as a network's output."""

    names: list[str]
    files: list[str]

    @property
    def frame_seconds(self) -> float: ...

    def read(self, name: str) -> Tensor:
        """[frame][class] log-probabilities."""

    def stamp(self, name: str) -> str:
        """It changes if the utterance does."""


def add_frame_argument(parser: argparse.ArgumentParser) -> None:
    meaning = f"the time between frames (default: what `fsa transcribe` saved, or {_FRAME_SECONDS})"
    parser.add_argument("--frame-seconds", type=float, metavar="X", help=meaning)


def read_transcripts(path: FilePath, names: Sequence[str] = ()) -> dict[str, list[str]]:
    """Lines of `id word word ...`. A Unicode space ends an id too, unless it is within one of the `names`."""
    transcripts: dict[str, list[str]] = {}
    known = set(names)
    for line, (first, *rest) in numbered_fields(read_text(path)):
        name, *words = (split_words(first, known.__contains__) or [first]) + rest
        if name in transcripts:
            raise ValueError(f"{path}: line {line}: the utterance {name!r} is listed twice")
        transcripts[name] = words
    return transcripts


def read_references(path: FilePath, names: Sequence[str]) -> dict[str, list[str]]:
    """Transcripts, which must be there for all these utterances."""
    references = read_transcripts(path, names)
    if missing := [name for name in names if name not in references]:
        raise ValueError(f"{path}: there is no transcript for {missing[0]!r} ({len(missing)} are missing)")
    return references


def file_name(utterance: str) -> str:
    """An id as part of a file's name. It cannot lead out of a folder, and two ids never give the same."""
    return re.sub(r'[\x00-\x1f%/\\:*?"<>|]', lambda match: f"%{ord(match[0]):02X}", utterance)


class Emissions:
    """An .npz file with a [frame][class] array of log-probabilities for each utterance, read as needed."""

    def __init__(self, path: FilePath, frame_seconds: float | None = None, normalises: bool = False) -> None:
        """Logits are always normalised, and log-probabilities if it `normalises`."""
        self._path, self._has_warned, self._normalises, self.files = path, False, normalises, [str(path)]
        with self._reading():
            self._archive = np.lib.npyio.NpzFile(open(path, "rb"), own_fid=True)  # noqa: SIM115
        self.names: list[str] = list(self._archive.files)
        assert self._archive.zip is not None
        self._members = {member.filename.removesuffix(".npy"): member for member in self._archive.zip.infolist()}
        with naming(path):
            saved = _saved_frame_seconds(self._archive.zip.comment)
        self.frame_seconds = saved if frame_seconds is None else frame_seconds
        if not 1e-6 <= self.frame_seconds < math.inf:  # Times are written to the microsecond at best.
            raise ValueError(f"--frame-seconds must be a positive number, from 0.000001 up, not {self.frame_seconds}")

    def stamp(self, name: str) -> str:
        return f"{self._members[name].file_size}:{self._members[name].CRC:08x}"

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
        for block in frames.split(1 + _BLOCK_CELLS // max(frames.shape[1], 1)) if is_raw or self._normalises else ():
            block.copy_(block.where(block == -math.inf, block.log_softmax(1)))
        return frames

    def __iter__(self) -> Iterator[tuple[str, Tensor]]:
        return ((name, self.read(name)) for name in self.names)


class EmissionsWriter:
    """Keeps each utterance in a folder, where a resumed run finds it, and at the end joins them into an .npz file."""

    def __init__(self, path: Path) -> None:
        self._path, self._folder = path, path.with_name(f"{path.name}.partial")

    def _file_for(self, name: str) -> Path:
        return self._folder / f"{hashlib.sha256(name.encode(errors='surrogateescape')).hexdigest()[:32]}.npy"

    def __contains__(self, name: str) -> bool:
        return self._file_for(name).exists()

    def add(self, name: str, frames: Tensor) -> None:
        self._folder.mkdir(exist_ok=True)
        with atomic_write(self._file_for(name)) as file:
            np.save(file, frames.numpy())

    def write(self, names: Sequence[str], frame_seconds: float) -> None:
        with atomic_write(self._path) as file, zipfile.ZipFile(file, "w") as archive:
            archive.comment = json.dumps(
                {"format": _FORMAT, "version": _VERSION, "frame_seconds": frame_seconds}
            ).encode()
            for name in names:
                member = zipfile.ZipInfo(f"{name}.npy")  # With a fixed date, so that equal runs give equal files.
                with open(self._file_for(name), "rb") as source, archive.open(member, "w", force_zip64=True) as dest:
                    shutil.copyfileobj(source, dest)

    def discard(self) -> None:
        for path in self._folder.glob("?" * 32 + ".npy"):
            path.unlink()
        with suppress(OSError):
            self._folder.rmdir()


def _saved_frame_seconds(comment: bytes) -> float:
    if _FORMAT.encode() not in comment:
        return _FRAME_SECONDS
    facts = json.loads(comment)
    if not isinstance(facts, dict) or facts.get("version") != _VERSION:
        raise ValueError("the file is from a later version; upgrade ragged-fsa to read it")
    return float(facts.get("frame_seconds", _FRAME_SECONDS))


def _checked_frames(name: str, array: np.ndarray) -> Tensor:
    if not re.fullmatch(r"[^ \t\r\n]+", name):
        raise ValueError(f"the utterance id {name!r} is empty or has white space, so a transcript could not hold it")
    if array.ndim != 2 or array.dtype.kind != "f":
        raise ValueError(f"{name} must be a [frame][class] array of floats, not {array.dtype} {array.shape}")
    return as_frames(array, name).float()
