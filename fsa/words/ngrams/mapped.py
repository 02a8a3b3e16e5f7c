"""Our own file of a model: a header, and then the trie's arrays as they lie in memory, little-endian.

MAGIC, version, order, the size of the vocabulary in bytes   uint64 each, after the first
starts [order + 2], counts [order]                           uint64
a CRC-32 of the vocabulary, and one of all that precedes it  uint32
splits, words, scores, backoffs, suffixes                    4 bytes an element
the vocabulary                                               UTF-8, with a line feed between words
"""

import struct
import zlib
from collections.abc import Callable
from typing import BinaryIO

from fsa.core.files import FilePath, naming
from fsa.words.ngrams.binary import Cursor
from fsa.words.ngrams.model import NgramModel
from fsa.words.ngrams.trie import ARRAYS, Trie, array_sizes

MAGIC, VERSION = b"ragged-fsa lm\n\0\0", 1

_BLOCK = 1 << 22


def write_mapped(lm: NgramModel, file: BinaryIO, advance: Callable[[float], object]) -> None:
    trie, vocabulary = lm._trie, "\n".join(lm.vocabulary).encode()
    numbers = [VERSION, lm.order, len(vocabulary), *trie.starts, *lm.counts]
    header = MAGIC + struct.pack(f"<{len(numbers)}QI", *numbers, zlib.crc32(vocabulary))
    file.write(header + struct.pack("<I", zlib.crc32(header)))
    total = sum(map(len, trie.arrays().values()))
    for array in trie.arrays().values():
        for block in array.split(_BLOCK):
            file.write(block.numpy().data)
            advance(len(block) / total)
    file.write(vocabulary)


def open_mapped(data: memoryview, path: FilePath) -> NgramModel:
    cursor = Cursor(data, len(MAGIC))
    version, order, vocabulary_size = cursor.numbers("Q", 3)
    if version != VERSION:
        raise ValueError(f"the file has format version {version}, not {VERSION}: upgrade ragged-fsa, or it is damaged")
    starts, counts, (vocabulary_sum,) = (
        cursor.numbers("Q", order + 2),
        cursor.numbers("Q", order),
        cursor.numbers("I", 1),
    )
    if [zlib.crc32(data[: cursor.position])] != cursor.numbers("I", 1):
        raise ValueError("the file's header is damaged")
    sized = zip(ARRAYS.items(), array_sizes(starts))
    trie = Trie(**{name: cursor.tensor(dtype, size) for (name, dtype), size in sized}, starts=starts)
    trie.check_sizes()
    text = cursor.take(vocabulary_size)

    def vocabulary() -> list[str]:
        with naming(path):
            if zlib.crc32(text) != vocabulary_sum or len(words := str(text, "utf-8").split("\n")) != trie.num_words:
                raise ValueError("the file's vocabulary is damaged")
        return words

    return NgramModel(vocabulary, counts, trie)
