"""Reading users' text files, and writing files whole or not at all."""

import gzip
import io
import os
import re
import uuid
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

FilePath = str | os.PathLike[str]

_CHUNK_BYTES = 1 << 16


@contextmanager
def naming(path: FilePath) -> Iterator[None]:
    """Put the file's name before the message of a ValueError."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _line_at_end(data: bytes) -> int:
    return data.count(b"\n") + data.count(b"\r") - data.count(b"\r\n") + 1


def _gunzipped(file: BinaryIO, limit: int) -> bytes:
    """Read in chunks, to know how far the sound part goes."""
    archive, data = gzip.GzipFile(fileobj=file), io.BytesIO()
    try:
        while chunk := archive.read1(_CHUNK_BYTES if limit < 0 else limit - data.tell()):
            data.write(chunk)
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        sound = data.getvalue()
        place = f"byte {len(sound):,}" if b"\0" in sound else f"line {_line_at_end(sound)}"
        raise ValueError(f"{place}: the gzip data is truncated or corrupt ({error})") from None
    return data.getvalue()


def read_bytes(path: FilePath, limit: int = -1) -> bytes:
    """A file, plain or gzipped, or its first `limit` bytes."""
    with naming(path), open(path, "rb") as file:
        if limit >= 0 and not file.seekable():
            raise ValueError("the format of a pipe cannot be told without using it up; save it to a file")
        return _gunzipped(file, limit) if file.peek(2).startswith(b"\x1f\x8b") else file.read(limit)


def read_text(path: FilePath) -> str:
    """A UTF-8 file, plain or gzipped."""
    data = read_bytes(path)
    with naming(path):
        try:
            return data.decode("utf-8-sig")
        except UnicodeDecodeError as error:
            cause = "the text is not UTF-8; save it in that encoding"
            if error.reason == "unexpected end of data":
                cause = "the file ends within a character, so it is truncated or not UTF-8"
            raise ValueError(f"line {_line_at_end(error.object[: error.start])}: {cause}") from None


def split_fields(text: str) -> list[str]:
    """Unlike `str.split`, this leaves Unicode spaces alone: U+3000 can be a symbol, or part of one."""
    return re.findall(r"[^ \t\r\n]+", text)


def split_words(text: str, is_word: Callable[[str], object]) -> list[str]:
    """The words of a sentence. A Unicode space separates two of them, except in a field that `is_word` accepts."""
    fields = ((field, field.split()) for field in split_fields(text))
    return [word for field, parts in fields for word in ([field] if parts == [field] or is_word(field) else parts)]


def numbered_fields(text: str) -> Iterator[tuple[int, list[str]]]:
    """The number and fields of each line that has any."""
    for number, line in enumerate(re.split(r"\r\n|\r|\n", text.removeprefix("\ufeff")), 1):
        if fields := split_fields(line):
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
