"""Graph files, ours and k2's, which docs/formats.md describes. Loading runs no code from the file."""

import operator
from typing import Any

import torch
from torch import Tensor

from fsa.core.files import FilePath, atomic_write, naming, read_bytes
from fsa.core.fsa import Fsa, survey_of
from fsa.core.symbols import SymbolTable
from fsa.io import openfst, torch_files
from ragged import RaggedShape, RaggedTensor
from ragged.launch import eager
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
    if not isinstance(encoded, dict):
        raise TypeError(f"an attribute's entry must be a dict, not {type(encoded).__name__}")
    if encoded["kind"] == "tensor":
        return encoded["values"]
    if encoded["kind"] == "ragged":
        return RaggedTensor(checked_shape(encoded["row_splits"]), encoded["values"])
    if encoded["kind"] == "symbols":
        return SymbolTable(dict(zip(map(operator.index, encoded["ids"]), encoded["symbols"], strict=True)))
    return encoded["value"]


def _our_contents(fsa: Fsa) -> dict[str, Any]:
    return {
        "format": FORMAT,
        "version": VERSION,
        "row_splits": list(map(_stored, layers_of(fsa._structure.shape))),
        "dests": _stored(fsa._structure.dests),
        "labels": _stored(fsa.labels),
        "attributes": _encoded_attributes(fsa),
    }


def _k2_contents(fsa: Fsa) -> dict[str, Any]:
    """Attributes pass through our encoding, which leaves compact CPU tensors and refuses what would not load."""
    attributes = {name: _decode(encoded) for name, encoded in _encoded_attributes(fsa).items()}
    structure = fsa._structure.to("cpu")
    return _assembled(structure.shape, structure.dests, fsa.labels.cpu(), attributes).as_dict(for_k2=True)


def _encoded_attributes(fsa: Fsa) -> dict[str, Any]:
    return {name: _encode(name, value) for name, value in [*fsa.named_tensor_attr(), *fsa.named_non_tensor_attr()]}


def _assembled(shape: RaggedShape, dests: Tensor, labels: Tensor, attributes: dict[str, Any]) -> Fsa:
    fsa = Fsa.__new__(Fsa)
    fsa.__setstate__({"shape": shape, "dests": dests, "labels": labels, "attributes": attributes})
    return fsa


@eager
def save(fsa: Fsa, path: FilePath, format: str = FORMAT) -> None:
    """Write `fsa`, an automaton or a batch, to `path` with all its attributes. The file appears whole or not at all.

    With `format="k2"`, k2 can read it, by `k2.Fsa.from_dict(torch.load(path))`.

    >>> import fsa, pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save(fsa.linear_fsa([7, 8]), f"{folder}/graph.fsa")
    ...     [file.name for file in pathlib.Path(folder).iterdir()]
    ['graph.fsa']
    """
    if format not in (FORMAT, "k2"):
        raise ValueError(f"format must be {FORMAT!r} or 'k2', not {format!r}")
    survey_of(fsa)  # What is saved must load.
    contents = _our_contents(fsa) if format == FORMAT else _k2_contents(fsa)
    with atomic_write(path) as file:
        torch.save(contents, file)


def _from_contents(contents: Any) -> Fsa:
    if isinstance(contents, dict) and isinstance(contents.get("arcs"), Tensor):
        return Fsa.from_dict(contents)
    if not isinstance(contents, dict) or contents.get("format") != FORMAT:
        raise ValueError("this is not a graph in our format, k2's or OpenFst's binary one, or it is damaged")
    if operator.index(contents["version"]) != VERSION:
        raise ValueError(f"the file has format version {contents['version']}; upgrade ragged-fsa to read it")
    attributes = {name: _decode(encoded) for name, encoded in contents["attributes"].items()}
    return _assembled(checked_shape(contents["row_splits"]), contents["dests"], contents["labels"], attributes)


def binary_format(path: FilePath) -> str | None:
    """Whether the file begins as "openfst" or "torch" files do."""
    head = read_bytes(path, limit=32)
    return "openfst" if head.startswith(openfst.MAGIC) else "torch" if head.startswith(torch_files.MAGICS) else None


@eager
def load(path: FilePath) -> Fsa:
    """The automaton or batch in the file at `path`, on the CPU.

    That is what `save` wrote, a `torch.save` of k2's or our `as_dict`, or an OpenFst binary file.

    >>> import fsa, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save(fsa.linear_fsa([7, 8]), f"{folder}/graph.fsa")
    ...     load(f"{folder}/graph.fsa")
    <Fsa: 4 states, 3 arcs>
    """
    if binary_format(path) == "openfst":
        return openfst.read_openfst(path)
    with naming(path), open(path, "rb") as file:
        contents = torch_files.read_torch_file(file)
        try:
            fsa = _from_contents(contents)
        except (KeyError, TypeError, AttributeError, IndexError, OverflowError) as error:
            raise ValueError(f"the graph is damaged ({error!r})") from None
        survey_of(fsa)
        return fsa
