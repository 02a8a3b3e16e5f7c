"""Our own file format, which docs/formats.md describes. Loading runs no code from the file."""

import pickle
import zipfile
from typing import Any

import torch
from torch import Tensor

from fsa.core.entry import algorithm
from fsa.core.files import FilePath, atomic_write, naming
from fsa.core.fsa import Fsa, survey_of
from fsa.core.symbols import SymbolTable
from ragged import RaggedTensor
from ragged.shape import checked_shape, layers_of

FORMAT = "ragged-fsa"
VERSION = 1


def _stored(tensor: Tensor) -> Tensor:
    """On the CPU, and without the rest of the storage that a view would drag along."""
    tensor = tensor.detach().cpu()
    return tensor if tensor.untyped_storage().nbytes() == tensor.nbytes else tensor.clone()


def _is_plain(value: Any) -> bool:
    if type(value) in (list, tuple):
        return all(map(_is_plain, value))
    if type(value) is dict:
        return all(map(_is_plain, value.items()))
    return value is None or type(value) in (bool, int, float, str)


def _encode(name: str, value: Any) -> dict[str, Any]:
    if isinstance(value, Tensor):
        return {"kind": "tensor", "values": _stored(value)}
    if isinstance(value, RaggedTensor):
        return {
            "kind": "ragged",
            "row_splits": list(map(_stored, layers_of(value.shape))),
            "values": _stored(value.values),
        }
    if isinstance(value, SymbolTable):
        encoded = {"kind": "symbols", "ids": list(map(int, value.ids)), "symbols": [value[i] for i in value.ids]}
    else:
        encoded = {"kind": "plain", "value": value}
    if not _is_plain(encoded):
        raise TypeError(f"the attribute {name!r} cannot be saved: it holds more than numbers, strings, lists and dicts")
    return encoded


def _decode(encoded: dict[str, Any]) -> Any:
    if encoded["kind"] == "tensor":
        return encoded["values"]
    if encoded["kind"] == "ragged":
        return RaggedTensor(checked_shape(encoded["row_splits"]), encoded["values"])
    if encoded["kind"] == "symbols":
        return SymbolTable(dict(zip(encoded["ids"], encoded["symbols"], strict=True)))
    return encoded["value"]


@algorithm
def save(fsa: Fsa, path: FilePath) -> None:
    """Write an automaton or a batch with all its attributes. The file appears whole or not at all."""
    survey_of(fsa)  # What is saved must load.
    attributes = [*fsa.named_tensor_attr(), *fsa.named_non_tensor_attr()]
    contents = {
        "format": FORMAT,
        "version": VERSION,
        "row_splits": list(map(_stored, layers_of(fsa._structure.shape))),
        "dests": _stored(fsa._structure.dests),
        "labels": _stored(fsa.labels),
        "attributes": {name: _encode(name, value) for name, value in attributes},
    }
    with atomic_write(path) as file:
        torch.save(contents, file)


def load(path: FilePath) -> Fsa:
    """Read what `save` or `fsa compile` wrote, onto the CPU."""
    with naming(path), open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                damaged = archive.testzip()  # torch.load does not look at the checksums.
            file.seek(0)
            contents = None if damaged else torch.load(file, map_location="cpu", weights_only=True)
        except (zipfile.BadZipFile, pickle.UnpicklingError, RuntimeError, EOFError, OSError):
            contents = None
        if not isinstance(contents, dict) or contents.get("format") != FORMAT:
            raise ValueError("this is not a graph from `fsa compile` or `fsa.save`, or it is damaged")
        if contents.get("version") != VERSION:
            raise ValueError(f"the file has format version {contents.get('version')}; upgrade ragged-fsa to read it")
        try:
            attributes = {name: _decode(encoded) for name, encoded in contents["attributes"].items()}
            fsa = Fsa.__new__(Fsa)
            fsa.__setstate__({**contents, "shape": checked_shape(contents["row_splits"]), "attributes": attributes})
        except (KeyError, TypeError, AttributeError, IndexError) as error:
            raise ValueError(f"the graph is damaged ({error!r})") from None
        survey_of(fsa)
        return fsa
