"""The memory that a launch may touch: its tensors, and those that a table among them names by address."""

import ctypes
import struct
from collections.abc import Iterable

from ragged.launch import signature

Extent = tuple[int, int]  # An address, and a number of bytes.


def _aligned(offset: int, alignment: int) -> int:
    return -(-offset // alignment) * alignment


def _add_tensors(extents: list[Extent], fields: Iterable[signature.Field], packed: bytes, offset: int) -> int:
    """Append each tensor of a packed struct, and return the offset of its end."""
    for field in fields:
        if field.kind == "s":
            offset = _aligned(_add_tensors(extents, field.members, packed, _aligned(offset, 8)), 8)
        elif field.kind == "t":
            address, count = struct.unpack_from("QQ", packed, _aligned(offset, 8))
            extents.append((address, count * field.item_bytes))
            offset = _aligned(offset, 8) + 16
        else:
            offset = _aligned(offset, field.item_bytes) + field.item_bytes
    return offset


def _transducer_streams(table: Extent) -> Iterable[Extent]:
    """The logs and graphs in the table of cuda/fsa/transducer_streams.h."""
    for row in struct.iter_unpack("10q", ctypes.string_at(*table)):
        words, num_words, states, arcs, splits, dests, labels, scores, stride, score_bytes = row
        yield from [(words, 4 * num_words), (splits, 4 * states + 4), (dests, 4 * arcs), (labels, 4 * arcs)]
        yield scores, score_bytes * ((arcs - 1) * stride + 1)


def reachable(kernel: str, packed: bytes) -> list[Extent]:
    """A kernel that takes a new table of addresses needs a rule here."""
    extents: list[Extent] = []
    fields = signature.fields_of(kernel)
    _add_tensors(extents, fields, packed, 0)
    if kernel.startswith("Rnnt") and fields[0].name == "streams":
        extents += _transducer_streams(extents[0])
    return extents
