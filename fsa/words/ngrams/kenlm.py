"""KenLM's binary files: a header, an index of the words, the n-grams, and last the words themselves.

A probing file is queried where it lies. A trie holds its n-grams last word first, in packed bits, and is converted.
"""

import math
import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
import torch
from numpy.typing import NDArray

from fsa.words.ngrams.binary import Cursor
from fsa.words.ngrams.hashes import MAX_ORDER, Hashes
from fsa.words.ngrams.model import UNKNOWN, NgramModel, with_usual_marks
from fsa.words.ngrams.trie import Trie
from ragged import _native
from ragged.indexes import MAX_ELEMENTS

MAGIC = b"mmap lm http://kheafield.com/code "

# What a little-endian build writes first, to tell machines apart.
_PREAMBLE = struct.pack("<56s3f3IQ", MAGIC + b"format version 5\n", 0, 1, -0.5, 1, 2**32 - 1, 0, 1)
_PARAMETERS = struct.Struct("<B3xfIB3xI")
_PROBING, _PROBING_WITH_REST, _TRIE, _QUANTIZED_TRIE, _COMPRESSED_TRIE, _QUANTIZED_COMPRESSED_TRIE = range(6)
_BLOCK = 1 << 16
_DAMAGED = "the KenLM file is damaged"

Integers = NDArray[np.int64]
Floats = NDArray[np.float32]


def open_kenlm(data: memoryview, advance: Callable[[float], object]) -> NgramModel:
    cursor = Cursor(data)
    if (preamble := cursor.take(len(_PREAMBLE))) != _PREAMBLE:
        if bytes(preamble).startswith(MAGIC + b"incomplete"):
            raise ValueError("KenLM did not finish building this file")
        raise ValueError(f"{_DAMAGED}, or is not of format version 5 from a little-endian machine")
    order, multiplier, kind, has_words, version = _PARAMETERS.unpack(cursor.take(_PARAMETERS.size))
    counts = cursor.numbers("Q", order)
    cursor.take(-cursor.position % 8)
    is_trie = kind >= _TRIE
    if kind > _QUANTIZED_COMPRESSED_TRIE or version != is_trie or order < 2 or not 0 < counts[0] < MAX_ELEMENTS:
        raise ValueError(f"{_DAMAGED}, or is of a kind that is not known")
    if not has_words:
        raise ValueError("the KenLM file was built without its words (-v); build it again with them")
    if not is_trie:
        hashes = _hashes(cursor, counts, multiplier, 2 + (kind == _PROBING_WITH_REST))
        return NgramModel(_vocabulary(cursor, hashes.num_words), [hashes.num_words, *counts[1:]], hashes)
    orders = _packed_orders(cursor, counts, kind)
    vocabulary = _vocabulary(cursor, counts[0])
    return NgramModel(vocabulary, counts, _converted(orders, advance))


def _vocabulary(cursor: Cursor, count: int) -> list[str]:
    try:
        *words, rest = str(cursor.data[cursor.position :], "utf-8").split("\0", count)
    except UnicodeDecodeError:
        raise ValueError(f"{_DAMAGED}, or its words are not UTF-8") from None
    if len(words) != count or words[0] != UNKNOWN or rest.strip("\0") or len(set(words)) != count:
        raise ValueError(f"{_DAMAGED} or truncated: it does not end with its {count} words")
    return with_usual_marks(words)


def _hashes(cursor: Cursor, counts: list[int], multiplier: float, num_weights: int) -> Hashes:
    if len(counts) > MAX_ORDER:
        raise ValueError(f"a KenLM probing file can be of order {MAX_ORDER} at most; use a trie, or the ARPA file")
    if not 1 < multiplier < 1e9:
        raise ValueError(f"{_DAMAGED}: its probing multiplier is {multiplier}")
    buckets = [max(count + 1, int(np.float32(multiplier) * np.float32(count))) for count in counts]
    _, num_words = cursor.numbers("I", 2)
    if num_words - counts[0] not in (0, 1):  # <unk> is added where it is missing.
        raise ValueError(f"{_DAMAGED}: it has {num_words} words and {counts[0]} unigrams")
    cursor.take(12 * buckets[0])
    size, tables = (counts[0] + 1) * num_weights, []
    for length, count in enumerate(buckets[1:], 2):
        tables.append((size, count, (2**64 - 1) // count))
        size += count * (3 if length == len(counts) else 2 + num_weights)
    cells = cursor.tensor(torch.int32, size)
    # A run of n full buckets has a chance of about exp(-n * rarity). The least limit leaves room for the entries that
    # KenLM adds for pruned suffixes, which the counts leave out.
    rarity = 1 / multiplier - 1 + math.log(multiplier)
    max_probes = int(min(max(60 / rarity, 1 << 14), MAX_ELEMENTS))
    described = torch.from_numpy(np.array(tables, np.uint64).view(np.int64))
    return Hashes(cells, described, num_words, num_weights, max_probes)


@dataclass
class _Unigrams:
    records: NDArray[np.void]
    count: int

    def words(self, entries: Integers) -> Integers:
        return entries

    def weights(self, entries: Integers) -> tuple[Floats, Floats]:
        return self.records["score"][entries], self.records["backoff"][entries]

    @cached_property
    def splits(self) -> Integers:
        return self.records["split"][: self.count + 1].copy()


@dataclass
class _PackedOrder:
    """Each entry is a word, its weights, and the low bits of where its longer n-grams begin."""

    data: memoryview
    count: int
    word_bits: int
    weight_bits: tuple[int, int]  # Of a probability and of a back-off weight.
    split_bits: int
    bins: list[Floats]  # If it is quantized: the probabilities, and the back-off weights.
    high_splits: Integers  # [the high bits of a split] -> the first entry that has them

    def _field(self, entries: Integers, offset: int, bits: int) -> Integers:
        at = entries * (self.word_bits + sum(self.weight_bits) + self.split_bits) + offset
        windows: Integers = np.ndarray(len(self.data) - 7, "<i8", self.data, strides=(1,))
        return (windows[at >> 3] >> (at & 7)) & ((1 << bits) - 1)

    def words(self, entries: Integers) -> Integers:
        return self._field(entries, 0, self.word_bits)

    def weights(self, entries: Integers) -> tuple[Floats, Floats]:
        start, (score_bits, backoff_bits) = self.word_bits, self.weight_bits
        if self.bins:
            scores, backoffs = (
                self._field(entries, start + backoff_bits, score_bits),
                self._field(entries, start, backoff_bits),
            )
            return self.bins[0][scores], self.bins[1][backoffs]
        scores, backoffs = (
            self._field(entries, start, score_bits),
            self._field(entries, start + score_bits, backoff_bits),
        )
        return -scores.astype(np.uint32).view(np.float32), backoffs.astype(np.uint32).view(np.float32)

    @cached_property
    def splits(self) -> Integers:
        splits = np.empty(self.count + 1, np.int64)
        for entries in _blocks(self.count + 1):
            low = self._field(entries, self.word_bits + sum(self.weight_bits), self.split_bits)
            splits[entries] = (self.high_splits.searchsorted(entries, "right") - 1) << self.split_bits | low
        return splits


def _blocks(count: int) -> Iterator[Integers]:
    return (np.arange(start, min(start + _BLOCK, count)) for start in range(0, count, _BLOCK))


def _packed_orders(cursor: Cursor, counts: list[int], kind: int) -> list[_Unigrams | _PackedOrder]:
    if sum(counts) > 2 * MAX_ELEMENTS:
        raise ValueError(f"{_DAMAGED}, or has more than {2 * MAX_ELEMENTS} n-grams")
    cursor.take(8 + 8 * counts[0])
    weight_bits, bins = (31, 32), []
    if kind in (_QUANTIZED_TRIE, _QUANTIZED_COMPRESSED_TRIE):
        version, score_bits, backoff_bits = cursor.numbers("B", 8)[:3]
        if version != 2 or not (0 < score_bits <= 25 and 0 < backoff_bits <= 25):
            raise ValueError(f"{_DAMAGED}, or its quantization is of a kind that is not known")
        weight_bits = score_bits, backoff_bits
        bins = [np.frombuffer(cursor.take(4 << bits), "<f4") for bits in (weight_bits * (len(counts) - 1))[:-1]]
        bins.append(np.zeros(1, np.float32))
    record = np.dtype([("score", "<f4"), ("backoff", "<f4"), ("split", "<i8")])
    orders: list[_Unigrams | _PackedOrder] = [
        _Unigrams(np.frombuffer(cursor.take(16 * (counts[0] + 2)), record), counts[0])
    ]
    for i, (count, longer) in enumerate(zip(counts[1:], [*counts[2:], None])):
        split_bits, high_splits = (longer or 0).bit_length(), np.zeros(1, np.int64)
        if longer is None:
            weight_bits = weight_bits[0], 0
        elif kind >= _COMPRESSED_TRIE:
            split_bits, high_splits = _compressed_splits(cursor, count, longer)
        word_bits = counts[0].bit_length()
        data = cursor.take(((count + 1) * (word_bits + sum(weight_bits) + split_bits) + 7) // 8 + 8)
        orders.append(
            _PackedOrder(data, count, word_bits, weight_bits, split_bits, bins[2 * i : 2 * i + 2], high_splits)
        )
    return orders


def _compressed_splits(cursor: Cursor, count: int, longer: int) -> tuple[int, Integers]:
    """How many bits of a split its entry keeps, and the table of the rest. The smallest division is taken."""
    start, bits = cursor.position, longer.bit_length()
    version, most_high_bits = cursor.numbers("B", 2)
    if version != 0:
        raise ValueError(f"{_DAMAGED}, or its pointers are compressed in a way that is not known")
    choices = range(bits, max(bits - most_high_bits, 0) - 1, -1)
    low_bits = min(choices, key=lambda low: 64 * (longer >> low) + (count + 1) * low)
    cursor.position, padding = start, -start % 8
    cursor.take(padding + 8)
    table = np.frombuffer(cursor.take(8 * ((longer >> low_bits) + 1)), "<i8")
    cursor.take(7 - padding)
    return low_bits, table


def _converted(orders: list[_Unigrams | _PackedOrder], advance: Callable[[float], object]) -> Trie:
    builder, total = _native.TrieBuilder(), sum(order.count for order in orders)
    for shorter, order in pairwise(orders):
        if (
            shorter.splits[0] != 0
            or shorter.splits[-1] != order.count
            or (shorter.splits[:-1] > shorter.splits[1:]).any()
        ):
            raise ValueError(f"{_DAMAGED}: its pointers are out of order")
    for length, order in enumerate(orders, 1):
        builder.begin_order()
        for entries in _blocks(order.count):
            scores, backoffs = order.weights(entries)
            columns = [order.words(entries)]
            for shorter in reversed(orders[: length - 1]):
                entries = shorter.splits.searchsorted(entries, "right") - 1
                columns.append(shorter.words(entries))
            words, weights = np.stack(columns, 1), np.stack([scores, backoffs])
            if words.max() >= orders[0].count or not ((weights < 1e20) & ((weights > -1e20) | np.isinf(weights))).all():
                raise ValueError(f"{_DAMAGED}: one of its {length}-grams is impossible")
            builder.add(words.astype(np.int32), *(weights * np.float32(math.log(10))))
            advance(len(words) / total)
    orders.clear()
    return Trie.built(builder)
