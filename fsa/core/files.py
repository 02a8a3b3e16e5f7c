"""Reading users' text files, and writing files whole or not at all."""

import bz2
import gzip
import lzma
import mmap
import os
import re
import stat
import sys
import uuid
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from io import BufferedReader
from pathlib import Path
from typing import Any, BinaryIO, cast

import numpy as np

from fsa.core.progress import fraction_bar

FilePath = str | os.PathLike[str]

_CHUNK_BYTES = 1 << 18
_MOST_LINKS = 40
# A suffix -> the format's name, how its files begin, and its module.
COMPRESSIONS: dict[str, tuple[str, bytes, Any]] = {
    ".gz": ("gzip", rb"\x1f\x8b", gzip),
    ".bz2": ("bzip2", rb"BZh[1-9]1AY&SY", bz2),
    ".xz": ("xz", rb"\xfd7zXZ\x00", lzma),
}


class NoSuchFile(FileNotFoundError, ValueError):
    """A string that names no file may as well be a wrong value, such as tokens run together."""


@contextmanager
def naming(path: FilePath) -> Iterator[None]:
    """Put the file's name before the message of a ValueError."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _line_ends(data: bytes) -> int:
    feeds = int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n")))  # Several times as fast as `count`.
    return feeds + (data.count(b"\r") - data.count(b"\r\n") if b"\r" in data else 0)


def _decoded(data: bytes, lines_before: int) -> str:
    try:
        return data.decode("utf-8" if lines_before else "utf-8-sig")
    except UnicodeDecodeError as error:
        cause = "the text is not UTF-8; save it in that encoding"
        if error.reason == "unexpected end of data":
            cause = "the file ends within a character, so it is truncated or not UTF-8"
        raise ValueError(f"line {lines_before + _line_ends(error.object[: error.start]) + 1}: {cause}") from None


class Source:
    """A file or a pipe, plain or compressed, which is read once."""

    def __init__(self, path: FilePath, file: BufferedReader, advance: Callable[[float], object] | None) -> None:
        self.path, self.file, self._advance = path, file, advance
        self._stream, self._compression = file, ""
        for name, magic, module in COMPRESSIONS.values():
            if re.match(magic, file.peek(10)):
                self._stream, self._compression = module.open(file), name
        self._size = os.fstat(file.fileno()).st_size if file.seekable() else 0
        self._held = bytearray()  # Read, and not yet given out.
        self._lines = self._position = 0  # Lines given out, and bytes of the file reported to `advance`.

    def _read_more(self, size: int) -> int:
        """A chunk at a time, to know how far the sound part goes."""
        try:
            chunk = self._stream.read1(size)
        except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:
            if getattr(error, "errno", None):
                raise
            sound = bytes(self._held)
            place = f"byte {len(sound):,}" if b"\0" in sound else f"line {self._lines + _line_ends(sound) + 1}"
            raise ValueError(f"{place}: the {self._compression} data is truncated or corrupt ({error})") from None
        self._held += chunk
        if self._advance and self._size:
            position = min(self.file.tell(), self._size)
            self._advance((position - self._position) / self._size)
            self._position = position
        return len(chunk)

    def read(self, limit: int = -1) -> bytes:
        """All of it, or its first `limit` bytes, which are not used up."""
        while not 0 <= limit <= len(self._held) and self._read_more(_CHUNK_BYTES if limit < 0 else limit):
            pass
        return bytes(self._held if limit < 0 else self._held[:limit])

    def starts_with(self, magic: bytes) -> bool:
        return self.read(len(magic)) == magic

    def mapped(self) -> memoryview:
        """All of it, read-only. A plain file's pages are read when they are touched, and shared among processes."""
        if self._size and not self._compression:
            return memoryview(mmap.mmap(self.file.fileno(), 0, access=mmap.ACCESS_READ))
        return memoryview(self.read())

    def text_blocks(self) -> Iterator[tuple[str, bool]]:
        """Blocks of whole lines of UTF-8, each with whether it is the last, which holds the last line."""
        held = self._held
        while size := self._read_more(_CHUNK_BYTES):
            new = len(held) - size
            if end := 1 + max(held.rfind(b"\n", new, -1), held.rfind(b"\r", new, -2)):  # Never within CR LF.
                block = bytes(held[:end])
                del held[:end]
                yield _decoded(block, self._lines), False
                self._lines += _line_ends(block)
        yield _decoded(bytes(held), self._lines), True


@contextmanager
def opened(path: FilePath, progress: bool = False) -> Iterator[Source]:
    """A ValueError within the block is given the file's name."""
    with naming(path), open(path, "rb") as file, ExitStack() as stack:
        yield Source(path, file, stack.enter_context(fraction_bar("reading", True)).update if progress else None)


def read_bytes(path: FilePath, limit: int = -1) -> bytes:
    """A file, plain or compressed, or its first `limit` bytes."""
    with opened(path) as source:
        if limit >= 0 and not source.file.seekable():
            raise ValueError("the format of a pipe cannot be told without using it up; save it to a file")
        return source.read(limit)


def as_text(data: bytes) -> str:
    return _decoded(data, 0)


def read_text(path: FilePath) -> str:
    """A UTF-8 file, plain or compressed."""
    data = read_bytes(path)
    with naming(path):
        return as_text(data)


def split_fields(text: str) -> list[str]:
    """Unlike `str.split`, this leaves Unicode spaces alone: U+3000 can be a symbol, or part of one."""
    return re.findall(r"[^ \t\r\n]+", text)


def split_words(text: str, is_word: Callable[[str], object]) -> list[str]:
    """The words of a sentence. A Unicode space separates two of them, except in a field that `is_word` accepts."""
    fields = ((field, field.split()) for field in split_fields(text))
    return [word for field, parts in fields for word in ([field] if parts == [field] or is_word(field) else parts)]


def numbered_lines(text: str) -> Iterator[tuple[int, str]]:
    return enumerate(re.split(r"\r\n|\r|\n", text.removeprefix("\ufeff")), 1)


def numbered_fields(text: str) -> Iterator[tuple[int, list[str]]]:
    """The number and fields of each line that has any."""
    for number, line in numbered_lines(text):
        if fields := split_fields(line):
            yield number, fields


def _descriptor(path: FilePath) -> int | None:
    """The open file that a name such as /dev/stdout or /dev/fd/3 stands for."""
    link = Path(path).absolute()
    for _ in range(_MOST_LINKS):
        if link.name.isdecimal() and os.path.realpath(link.parent) == os.path.realpath("/dev/fd"):
            return int(link.name)
        if not link.is_symlink():
            break
        link = link.parent / link.readlink()
    return None


def is_stream(path: FilePath) -> bool:
    """Whether this names a device, a pipe or an open file, which can be written to but not replaced."""
    return _descriptor(path) is not None or (os.path.exists(path) and not os.path.isfile(path))


@contextmanager
def _streaming(path: FilePath) -> Iterator[BinaryIO]:
    """Opening an open file's name again would empty the file, although the shell's `>>` is to append."""
    descriptor = _descriptor(path)
    sys.stdout.flush()
    with open(path if descriptor is None else os.dup(descriptor), "wb") as file:
        yield file


def _nameless_file(folder: Path) -> int | None:
    """Linux can name a file once it is whole, so that even a killed process leaves nothing behind."""
    with suppress(AttributeError, OSError):
        if os.path.isdir("/proc/self/fd"):
            return os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o666)
    return None


@contextmanager
def _replacing(target: Path, partial: Path) -> Iterator[BinaryIO]:
    nameless = _nameless_file(target.parent)
    try:
        with open(partial, "xb") if nameless is None else open(nameless, "wb") as file:
            with suppress(OSError):  # There is no old file, or the file system has no modes.
                old = target.stat()
                os.fchmod(file.fileno(), stat.S_IMODE(old.st_mode))
                os.fchown(file.fileno(), -1, old.st_gid)
                os.fchown(file.fileno(), old.st_uid, -1)
            yield file
            if nameless is not None:
                file.flush()
                # The path is absolute. Giving a folder's descriptor only makes Python follow the link.
                os.link(f"/proc/self/fd/{nameless}", partial, src_dir_fd=nameless, follow_symlinks=True)
        os.replace(partial, target)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def atomic_write(path: FilePath) -> Iterator[BinaryIO]:
    """A file that takes the place of `path`, with its mode and owner, only once the block has finished."""
    target = Path(path).resolve()
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with _streaming(path) if is_stream(path) else _replacing(target, partial) as file:
            yield file
    except (OSError, RuntimeError) as error:
        # torch.save answers a failed write with an error of its own, which does not give the cause.
        cause = error if isinstance(error, OSError) else error.__context__
        if not (isinstance(cause, OSError) and cause.errno):
            raise
        if cause.filename in (None, str(partial)):
            cause.filename = os.fspath(path)
        raise cause from None


@contextmanager
def compressed_write(path: FilePath) -> Iterator[BinaryIO]:
    """`atomic_write`, compressed if the name's ending asks for that."""
    with atomic_write(path) as file, ExitStack() as stack:
        suffix = Path(path).suffix.lower()
        if suffix == ".gz":  # By default it is slow, and stores the time and the name of the partial file.
            file = stack.enter_context(cast(BinaryIO, gzip.GzipFile("", "wb", 6, file, mtime=0)))
        elif suffix in COMPRESSIONS:
            file = stack.enter_context(COMPRESSIONS[suffix][2].open(file, "wb"))
        yield file
