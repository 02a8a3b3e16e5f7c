"""The results of an unfinished run, from which `--resume` goes on. docs/formats.md describes the file."""

import argparse
import errno
import fcntl
import hashlib
import json
import os
import warnings
from collections.abc import Collection
from pathlib import Path
from typing import Any

from fsa.core.files import FilePath

FORMAT, VERSION = "ragged-fsa partial results", 1
Record = dict[str, Any]

_HASHED_BYTES = 1 << 22
_MODEL_SUFFIXES = (".safetensors", ".bin")
# These change no utterance's result, or each record has a stamp that stands for them.
_FREE_OPTIONS = ("resume", "device", "output", "inputs", "emissions", "audio")


def file_stamp(path: FilePath) -> str:
    """Tells a file from its other versions by its size and its two ends, so that a copy elsewhere is the same."""
    if os.path.isdir(path):  # A model's.
        weights = [each for each in Path(path).glob("*") if each.suffix in _MODEL_SUFFIXES]
        stamps = map(file_stamp, sorted([*weights, *Path(path).glob("language_model/*")]))
        return hashlib.sha256(" ".join(stamps).encode()).hexdigest()[:16]
    if not os.path.isfile(path):
        return ""
    with open(path, "rb") as file:
        digest, size = hashlib.sha256(file.read(_HASHED_BYTES)), os.path.getsize(path)
        file.seek(max(size - _HASHED_BYTES, file.tell()))
        digest.update(file.read())
    return f"{size}:{digest.hexdigest()[:16]}"


def settings_of(args: argparse.Namespace, files: Collection[FilePath | None]) -> dict[str, Any]:
    """What two runs must share for their results to be mixed. Options that name `files` count by their contents."""
    given = {name: value for name, value in vars(args).items() if value is not None and value is not False}

    def stamped(value: Any) -> Any:
        if isinstance(value, (list, tuple)):
            return list(map(stamped, value))
        return (value in files and file_stamp(value)) or (repr(value) if isinstance(value, float) else value)

    return {name: stamped(value) for name, value in given.items() if name not in _FREE_OPTIONS}


class Journal:
    """A line of JSON for each finished utterance. Only their places are kept in memory."""

    def __init__(self, path: Path, settings: dict[str, Any], resumes: bool) -> None:
        self.path = path
        self._header: Record = {"format": FORMAT, "version": VERSION, "settings": settings}
        self._places: dict[str, tuple[int, str]] = {}  # Id -> the offset of its line, and its input's stamp.
        self._end = 0  # Of the lines that count. The file is cut there when the first new one is added.
        self._file = open(path, "a+b")  # noqa: SIM115
        try:
            self._lock()
            self._read(resumes)
        except BaseException:
            self._file.close()
            raise

    def _lock(self) -> None:
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:  # Some network file systems have no locks.
            if error.errno in (errno.EAGAIN, errno.EACCES):
                raise ValueError(f"{self.path}: another run is writing these results") from None

    def _read(self, resumes: bool) -> None:
        self._file.seek(0)
        first, opening = self._file.readline(), json.dumps({"format": FORMAT})[:-1].encode()
        if not (first.startswith(opening) or opening.startswith(first)):
            raise ValueError(f"{self.path}: partial results are kept under this name, but another file has it")
        if (header := _parsed(first)) is None:
            return
        if not resumes:
            warnings.warn(
                f"starting again; to keep the results in {self.path}, stop now and add --resume", stacklevel=1
            )
            return
        self._check(header)
        self._end = len(first)
        for line in self._file:
            record = _parsed(line)
            if record is None or not all(isinstance(record.get(key), str) for key in ("id", "stamp", "text")):
                break  # The run was killed as it wrote this.
            self._places[record["id"]] = self._end, record["stamp"]
            self._end += len(line)

    def _check(self, header: Record) -> None:
        if header.get("version") != VERSION:
            raise ValueError(f"{self.path}: the file has version {header.get('version')}; upgrade ragged-fsa to resume")
        theirs, ours = header.get("settings", {}), self._header["settings"]
        if changed := [name for name in {**theirs, **ours} if theirs.get(name) != ours.get(name)]:
            what = "command" if "command" in changed else "--" + changed[0].replace("_", "-")
            raise ValueError(f"{self.path}: these results are from a different {what}; to start again, omit --resume")

    def __len__(self) -> int:
        return len(self._places)

    def __contains__(self, name: str) -> bool:
        return name in self._places

    def keep(self, stamps: dict[str, str]) -> None:
        """Forget the utterances that are not these, or whose input has changed."""
        self._places = {name: place for name, place in self._places.items() if stamps.get(name) == place[1]}

    def __getitem__(self, name: str) -> Record:
        self._file.seek(self._places[name][0])
        return json.loads(self._file.readline())

    def add(self, name: str, stamp: str, record: Record) -> None:
        head = b"" if self._end else _line(self._header)
        line = _line({"id": name, "stamp": stamp, **record})
        try:
            if self._file.seek(0, os.SEEK_END) != self._end:
                self._file.truncate(self._end)
            self._file.write(head + line)
            self._file.flush()
        except OSError as error:
            error.filename = str(self.path)
            raise
        self._places[name] = self._end + len(head), stamp
        self._end += len(head) + len(line)

    def close(self, is_finished: bool) -> None:
        if is_finished or self.path.stat().st_size == 0:
            self.path.unlink()
        self._file.raw.close()  # What a full disk left in the buffer would only fail again.


def _line(record: Record) -> bytes:
    return json.dumps(record, ensure_ascii=False).encode(errors="surrogatepass") + b"\n"


def _parsed(line: bytes) -> Record | None:
    try:
        record = json.loads(line)
    except ValueError:
        return None
    return record if isinstance(record, dict) and line.endswith(b"\n") else None
