"""Reads a kernel's arguments from its own text, so that they are declared once."""

import enum
import re
from functools import cache
from typing import Any, NamedTuple

import torch

from ragged import _native

DTYPES = {
    "uint8": torch.uint8,
    "int16": torch.int16,
    "int": torch.int32,
    "int64": torch.int64,
    "float": torch.float32,
    "double": torch.float64,
}
C_NAMES = {dtype: name for name, dtype in DTYPES.items()}

_STRUCT = re.compile(r"^(?:template <(.*)>\n)?struct (\w+) \{\n((?:(?:  [\w<> ]+;.*| *//.*)\n)*)", re.MULTILINE)
_FIELD = re.compile(r"^  (\w+|Span<(?:const )?(\w+)>) (\w+);", re.MULTILINE)


class Field(NamedTuple):
    name: str
    kind: str  # i for an integer, f for a float, t for a tensor, s for a nested struct
    item_bytes: int = 0
    dtype: torch.dtype | None = None  # What a tensor must have. Structs of 32-bit fields are held as int32.
    is_written: bool = False  # For huge pages. Not said of structs: they are scratch, and may hardly be touched.
    members: tuple[Any, ...] = ()


@cache
def _headers() -> dict[str, str]:
    return _native.kernel_text()


@cache
def _structs() -> dict[str, tuple[str, list[str], str]]:
    """Name -> (header, template parameters, the lines of its leading fields)."""
    return {
        name: (header, re.findall(r"class (\w+)(?:,|$)", parameters), body)
        for header, text in _headers().items()
        for parameters, name, body in _STRUCT.findall(text)
    }


def _split(instantiation: str) -> tuple[str, list[str]]:
    name, *arguments = re.findall(r"\w+", instantiation)
    return name, arguments


@cache
def fields_of(instantiation: str) -> tuple[Field, ...]:
    name, arguments = _split(instantiation)
    _, parameters, body = _structs()[name]
    actual = dict(zip(parameters, arguments, strict=True))
    fields = []
    for declared, element, field in _FIELD.findall(body):
        kind = actual.get(element or declared, element or declared)
        is_written = "const " not in declared
        if element == "Bits":  # Values that are only moved may have any dtype.
            fields.append(Field(field, "t", DTYPES[kind].itemsize, None, is_written))
        elif element and kind in DTYPES:
            fields.append(Field(field, "t", DTYPES[kind].itemsize, DTYPES[kind], is_written))
        elif element:
            fields.append(Field(field, "t", 4 * words_in(kind), torch.int32))
        elif kind in DTYPES:
            fields.append(Field(field, "f" if DTYPES[kind].is_floating_point else "i", DTYPES[kind].itemsize))
        else:
            fields.append(Field(field, "s", members=fields_of(kind)))
    return tuple(fields)


def kernel_enum(name: str, prefix: str = "") -> Any:
    """An enum of the kernel text as an IntEnum, in which `kNoPath`, or `k<prefix>NoPath`, is `NO_PATH`."""
    # A pattern that begins with plain letters is found quickly. With \b first, each enum adds 15 ms to the import.
    (body,) = (found for text in _headers().values() for found in re.findall(rf"enum {name} \{{([^}}]*)\}}", text))
    members, value = {}, -1
    for member, given in re.findall(rf"\bk{prefix}(\w+)(?: = (-?\d+))?", re.sub("//.*", "", body)):
        members[re.sub("(?<=.)(?=[A-Z])", "_", member).upper()] = value = int(given) if given else value + 1
    return enum.IntEnum(name, members)


@cache
def words_in(name: str) -> int:
    """The size of a struct of 32-bit fields, or of structs of those, in fields."""
    return sum(len(field.members) or 1 for field in fields_of(name))


def cuda_source(instantiation: str, team_size: int) -> str:
    """One self-contained translation unit, whose kernel is called `fsa_kernel`.

    Headers are inlined because CuPy's cache of binaries is keyed on this text alone.
    """
    seen = set()

    def inline(header: str) -> str:
        if header in seen:
            return ""
        seen.add(header)
        text = _headers()[header].replace("#pragma once", "")
        return re.sub(r'^#include "(.*)"$', lambda match: inline(match[1]), text, flags=re.MULTILINE)

    header = _structs()[_split(instantiation)[0]][0]
    return (
        f"#define TEAM_SIZE {team_size}\n{inline(header)}\n"
        f"using namespace fsa;\n"
        'extern "C" __global__ void __launch_bounds__(TEAM_SIZE, TEAM_SIZE > 256 ? 1 : 2)\n'
        f"fsa_kernel(const __grid_constant__ {instantiation} kernel) {{ run_team(kernel); }}\n"
    )
