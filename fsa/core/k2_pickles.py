"""Ragged tensors and symbol tables under the names that k2 pickles them by, whether or not k2 is installed."""

import _compat_pickle
import copyreg
from typing import Any, SupportsIndex

import torch

from fsa.core.symbols import SymbolTable
from ragged import RaggedTensor
from ragged.methods.base import k2_state

K2_NAMES = {RaggedTensor: ("_k2.ragged", "RaggedTensor"), SymbolTable: ("k2.symbol_table", "SymbolTable")}


class ForK2:
    """Holds a value, and is pickled as k2's class for it would be."""

    stands_for: type

    def __init__(self, value: Any, state: Any) -> None:
        self.value, self.state = value, state

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        if protocol != 2:
            raise ValueError("a dict for k2 must be pickled with protocol 2, which is the default of torch.save")
        pickle_as(type(self), K2_NAMES[self.stands_for])  # Only now, so that importing changes nothing.
        return copyreg.__newobj__, (type(self),), self.state  # type: ignore[attr-defined]


class _RaggedTensorForK2(ForK2):
    stands_for = RaggedTensor


class _SymbolTableForK2(ForK2):
    stands_for = SymbolTable


def pickle_as(ours: type, names: tuple[str, str]) -> None:
    """Pickle names only classes that it can import, but under protocol 2 it then renames them by this table."""
    _compat_pickle.REVERSE_NAME_MAPPING[ours.__module__, ours.__name__] = names


def as_k2_attribute(name: str, value: Any) -> Any:
    if isinstance(value, SymbolTable):
        return _SymbolTableForK2(value, dict(vars(value)))
    if not isinstance(value, RaggedTensor):
        return value
    try:
        if value.dtype != torch.int32:
            raise ValueError(f"its ragged attributes are int32, not {value.dtype}")
        return _RaggedTensorForK2(value, k2_state(value))
    except ValueError as error:
        raise ValueError(f"k2 cannot load the attribute {name!r}: {error}") from None
