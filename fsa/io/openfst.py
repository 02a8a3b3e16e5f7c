"""OpenFst's binary files: a header, symbol tables, and then states and arcs, all little-endian."""

import io
import struct
from collections.abc import Sequence
from typing import Any, BinaryIO

import numpy as np
import torch

from fsa.core.files import FilePath, atomic_write, naming, read_bytes
from fsa.core.fsa import Fsa, assemble
from fsa.core.structure import Structure
from fsa.core.symbols import SymbolTable
from fsa.io.openfst_arcs import ARC, OpenFstArcs, openfst_arcs
from ragged import _native
from ragged.indexes import first_true
from ragged.launch import eager

MAGIC = struct.pack("<i", 2125659606)
FST_TYPES = ("vector", "const")
ARC_TYPES = ("standard", "log")  # They differ only in what OpenFst does with the costs.

_SYMBOLS_MAGIC = struct.pack("<i", 2125658996)
_HEADER = "<iiQqqq"  # Version, flags, properties, start, states, arcs.
_VERSION, _ALIGNED_CONST_VERSION = 2, 1
_TABLE_FLAGS = {"labels_sym": 1, "aux_labels_sym": 2}
_ALIGNED_FLAG, _ALIGNMENT = 4, 16
_PROPERTIES = {"vector": 3, "const": 1}  # Expanded and mutable, or only expanded. OpenFst works out the rest.
_CONST_STATE_BYTES = 20
_CORRUPT = "the OpenFst file is truncated or corrupt"


class _Cursor:
    """Hands out the bytes of a file in order, without copying them."""

    def __init__(self, data: bytes) -> None:
        self.data, self.position = memoryview(data), 0

    @property
    def remaining(self) -> int:
        return len(self.data) - self.position

    def take(self, size: int, what: str) -> memoryview:
        if not 0 <= size <= self.remaining:
            raise ValueError(f"{_CORRUPT}: {size:,} bytes are needed for {what}, but {self.remaining:,} are left")
        self.position += size
        return self.data[self.position - size : self.position]

    def numbers(self, layout: str, what: str) -> tuple[int, ...]:
        return struct.unpack(layout, self.take(struct.calcsize(layout), what))

    def string(self, what: str) -> bytes:
        return bytes(self.take(self.numbers("<i", what)[0], what))

    def align(self, alignment: int) -> None:
        self.take(-self.position % alignment, "padding")


def _read_type(cursor: _Cursor, kind: str, known: Sequence[str]) -> str:
    name = cursor.string("the header")[:40].decode(errors="replace")
    if name not in known:
        raise ValueError(f"the OpenFst {kind} is {name!r}; convert the file to {' or '.join(known)}")
    return name


def _read_symbols(cursor: _Cursor) -> SymbolTable:
    what = "a symbol table"
    if cursor.take(len(_SYMBOLS_MAGIC), what) != _SYMBOLS_MAGIC:
        raise ValueError(f"{_CORRUPT}: its header promises a symbol table, and none follows")
    cursor.string(what)  # Its name.
    symbols: dict[int, str] = {}
    for _ in range(cursor.numbers("<qq", what)[1]):
        symbol, (index,) = cursor.string(what), cursor.numbers("<q", what)
        try:
            symbols[index] = symbol.decode()
        except UnicodeDecodeError:
            raise ValueError(f"the symbol {symbol[:40]!r} is not UTF-8; replace its table with fstsymbols") from None
    return SymbolTable(symbols)


def _parse(data: bytes) -> Fsa:
    if not data.startswith(MAGIC):
        raise ValueError("this is not an OpenFst binary file; `Fsa.from_openfst` reads OpenFst text")
    cursor = _Cursor(data)
    cursor.take(len(MAGIC), "the header")
    fst_type = _read_type(cursor, "FST type", FST_TYPES)
    _read_type(cursor, "arc type", ARC_TYPES)
    version, flags, _, start, num_states, num_arcs = cursor.numbers(_HEADER, "the header")
    if version != _VERSION and (fst_type, version) != ("const", _ALIGNED_CONST_VERSION):
        raise ValueError(f"version {version} of OpenFst's {fst_type} format is unknown")
    tables = {name: _read_symbols(cursor) for name, flag in _TABLE_FLAGS.items() if flags & flag}
    if fst_type == "vector":
        columns = _native.read_vector_fst(cursor.take(cursor.remaining, "the states"), num_states, start)
    else:
        alignment = _ALIGNMENT if flags & _ALIGNED_FLAG or version == _ALIGNED_CONST_VERSION else 1
        cursor.align(alignment)
        states = cursor.take(num_states * _CONST_STATE_BYTES, "the states")
        cursor.align(alignment)
        arcs = cursor.take(num_arcs * ARC.itemsize, "the arcs")
        if cursor.remaining:
            raise ValueError(f"{_CORRUPT}: {cursor.remaining:,} bytes follow the last arc")
        columns = _native.read_const_fst(states, arcs, start)
    arc_splits, dests, labels, aux_labels, scores = map(torch.from_numpy, columns)
    return assemble(Structure.of(None, arc_splits, dests), labels, {"scores": scores, "aux_labels": aux_labels}, tables)


@eager
def read_openfst(path: FilePath, acceptor: bool = False) -> Fsa:
    """The automaton in OpenFst's binary file at `path`, as `Fsa.from_openfst` would read its text.

    It may be a vector or const FST with standard or log arcs, plain or gzipped. Embedded symbol tables become
    `labels_sym` and `aux_labels_sym`. With `acceptor`, output labels must equal input labels, and are left out.
    """
    data = read_bytes(path)
    with naming(path):
        fsa = _parse(data)
        if acceptor:
            drop_equal_outputs(fsa)
    return fsa


def drop_equal_outputs(fsa: Fsa) -> None:
    if (differs := fsa.labels != fsa.aux_labels).any():
        arc = first_true(differs)
        raise ValueError(f"this is not an acceptor: an arc reads {fsa.labels[arc]} and writes {fsa.aux_labels[arc]}")
    del fsa.aux_labels
    fsa._non_tensor_attr.pop("aux_labels_sym", None)


def _string(value: Any) -> bytes:
    encoded = str(value).encode()
    return struct.pack("<i", len(encoded)) + encoded


def _symbols(name: str, table: Any) -> bytes:
    if not isinstance(table, SymbolTable):
        raise TypeError(f"{name} must be a SymbolTable, not {type(table).__name__}")
    ids = [index for index in table.ids if index >= 0]
    entries = b"".join(_string(table[index]) + struct.pack("<q", index) for index in ids)
    return _SYMBOLS_MAGIC + _string(name) + struct.pack("<qq", ids[-1] + 1, len(ids)) + entries


def _write_vector(file: BinaryIO, fst: OpenFstArcs) -> None:
    """In 32-bit words, each state is a final cost, a 64-bit count, and then four words for each arc."""
    counts = fst.count_by_state()
    sizes = 3 + 4 * counts
    begins = sizes.cumsum() - sizes
    words, is_arc = np.zeros(sizes.sum(), "<i4"), np.ones(sizes.sum(), bool)
    words[begins], words[begins + 1] = fst.final_costs.view(np.int32), counts
    is_arc[begins] = is_arc[begins + 1] = is_arc[begins + 2] = False
    words[is_arc] = fst.arcs.view("<i4")
    file.write(words.data)


def _write_const(file: BinaryIO, fst: OpenFstArcs) -> None:
    counts = fst.count_by_state()
    epsilons = [fst.count_by_state(fst.arcs[side] == 0) for side in ("label", "aux_label")]
    columns = [fst.final_costs.view(np.int32), counts.cumsum() - counts, counts, *epsilons]
    file.write(np.stack(columns, axis=1, dtype="<i4").ravel().data)
    file.write(fst.arcs.view("<i4").data)


@eager
def write_openfst(fsa: Fsa, path: FilePath, fst_type: str = "vector", arc_type: str = "standard") -> None:
    """Write `fsa` and its symbol tables to `path` as an OpenFst binary file, which appears whole or not at all.

    `fst_type` is "vector" or "const", and `arc_type` "standard" or "log". Scores are negated into costs. An arc with
    several ragged `aux_labels` becomes a chain, with its label and score on the first link. Other attributes are left
    out.
    """
    for name, given, known in (("fst_type", fst_type, FST_TYPES), ("arc_type", arc_type, ARC_TYPES)):
        if given not in known:
            raise ValueError(f"{name} must be {' or '.join(map(repr, known))}, not {given!r}")
    with atomic_write(path) as file:
        _write(file, fsa, fst_type, arc_type)


def openfst_bytes(fsa: Fsa) -> bytes:
    """What `write_openfst` writes by default."""
    _write(file := io.BytesIO(), fsa, "vector", "standard")
    return file.getvalue()


def _write(file: BinaryIO, fsa: Fsa, fst_type: str, arc_type: str) -> None:
    fst = openfst_arcs(fsa)
    names = ["labels_sym", "aux_labels_sym" if "aux_labels" in fsa._tensor_attr else "labels_sym"]
    present = {flag: name for flag, name in zip(_TABLE_FLAGS.values(), names) if getattr(fsa, name, None) is not None}
    num_states = len(fst.final_costs)
    counts = (0 if num_states else -1, num_states, len(fst.arcs))
    file.write(MAGIC + _string(fst_type) + _string(arc_type))
    file.write(struct.pack(_HEADER, _VERSION, sum(present), _PROPERTIES[fst_type], *counts))
    file.writelines(_symbols(name, getattr(fsa, name)) for name in present.values())
    (_write_vector if fst_type == "vector" else _write_const)(file, fst)
