"""Reading users' text files, and writing files whole or not at all."""

import gzip
import os
import re
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

FilePath = str | os.PathLike[str]


@contextmanager
def naming(path: FilePath) -> Iterator[None]:
    """Put the file's name before the message of a ValueError."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def read_bytes(path: FilePath, limit: int = -1) -> bytes:
    """A file, plain or gzipped, or its first `limit` bytes."""
    with naming(path), open(path, "rb") as file:
        if limit >= 0 and not file.seekable():
            raise ValueError("the format of a pipe cannot be told without using it up; save it to a file")
        try:
            is_gzipped = file.peek(2).startswith(b"\x1f\x8b")
            return gzip.GzipFile(fileobj=file).read(limit) if is_gzipped else file.read(limit)
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise ValueError(f"the gzip data is truncated or corrupt ({error})") from None


def read_text(path: FilePath) -> str:
    """A UTF-8 file, plain or gzipped."""
    data = read_bytes(path)
    with naming(path):
        try:
            return data.decode("utf-8-sig")
        except UnicodeDecodeError as error:
            line = error.object.count(b"\n", 0, error.start) + 1
            raise ValueError(f"line {line}: the text is not UTF-8; save it in that encoding") from None


def numbered_fields(text: str) -> Iterator[tuple[int, list[str]]]:
    """The number and fields of each line that has any. Only spaces and tabs separate: U+3000 can be a symbol."""
    for number, line in enumerate(re.split(r"\r\n|\r|\n", text.removeprefix("\ufeff")), 1):
        if fields := re.findall(r"[^ \t]+", line):
            yield number, fields


@contextmanager
def atomic_write(path: FilePath) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only once the block has finished."""
    target = Path(path).resolve()
    if target.exists() and not target.is_file():  # Renaming would replace a device or a pipe.
        with open(path, "wb") as file:
            yield file
        return
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with open(partial, "xb") as file:
            yield file
        os.replace(partial, target)
    except OSError as error:
        if error.errno and error.filename in (None, str(partial)):
            error.filename = os.fspath(path)
        raise
    finally:
        partial.unlink(missing_ok=True)
