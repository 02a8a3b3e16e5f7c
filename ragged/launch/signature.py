"""Reads a kernel's arguments from its own text, so that they are declared once."""

import re
import struct
from dataclasses import dataclass
from functools import cache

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

_SCALAR_CODES = {"int": "i", "int64": "q", "float": "f", "double": "d"}
_STRUCT = re.compile(r"^(?:template <(.*)>\n)?struct (\w+) \{\n((?:(?:  [\w<> ]+;.*| *//.*)\n)*)", re.MULTILINE)
_FIELD = re.compile(r"^  (\w+|Span<(?:const )?(\w+)>) (\w+);", re.MULTILINE)


@dataclass(frozen=True)
class Field:
    """A scalar, a tensor (which has a `dtype`) or a nested struct (which has `members`)."""

    name: str
    code: str  # For the `struct` module.
    dtype: torch.dtype | None = None
    width: int = 1  # An array of structs is an int32 tensor, with this many entries for each.
    members: tuple["Field", ...] = ()


@cache
def _headers() -> dict[str, str]:
    return _native.kernel_text()


@cache
def _structs() -> dict[str, tuple[str, list[str], str]]:
    """Name -> (header, template parameters, the lines of its leading fields)."""
    return {
        name: (header, re.findall(r"class (\w+)", parameters), body)
        for header, text in _headers().items()
        for parameters, name, body in _STRUCT.findall(text)
    }


def _split(instantiation: str) -> tuple[str, list[str]]:
    name, *arguments = re.findall(r"\w+", instantiation)
    return name, arguments


def layout(fields: tuple[Field, ...]) -> str:
    """The `struct` format of a C++ struct that holds a pointer or a 64-bit number."""
    return "0q" + "".join(field.code for field in fields) + "0q"


@cache
def fields_of(instantiation: str) -> tuple[Field, ...]:
    name, arguments = _split(instantiation)
    _, parameters, body = _structs()[name]
    actual = dict(zip(parameters, arguments, strict=True))
    fields = []
    for declared, element, field in _FIELD.findall(body):
        kind = actual.get(element or declared, element or declared)
        if element and kind in DTYPES:
            fields.append(Field(field, "Pq", DTYPES[kind]))
        elif element:
            fields.append(Field(field, "Pq", torch.int32, words_in(kind)))
        elif kind in _SCALAR_CODES:
            fields.append(Field(field, _SCALAR_CODES[kind]))
        else:
            fields.append(Field(field, layout(fields_of(kind)), members=fields_of(kind)))
    return tuple(fields)


def words_in(name: str) -> int:
    """The size of a struct of 32-bit fields, in fields."""
    return struct.calcsize("".join(field.code for field in fields_of(name))) // 4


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
        'extern "C" __global__ void __launch_bounds__(TEAM_SIZE, 2)\n'
        f"fsa_kernel(const __grid_constant__ {instantiation} kernel) {{ run_team(kernel); }}\n"
    )
