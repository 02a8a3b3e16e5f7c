"""Names for labels."""

from __future__ import annotations

import numbers
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import GenericAlias
from typing import Any, overload

import torch

from fsa.core.files import FilePath, atomic_write, naming, numbered_fields, read_text, split_fields
from ragged.arguments import as_int, checked


def as_field(symbol: Any) -> str:
    """A symbol as one field of a line of text."""
    if split_fields(str(symbol)) != [str(symbol)]:
        raise ValueError(f"the symbol {symbol!r} is empty or has white space, so text cannot hold it")
    return str(symbol)


@dataclass(repr=False)
class SymbolTable:
    """A two-way map between symbols and ids. Id 0 always exists, and `eps` is its symbol.

    >>> table = SymbolTable.from_str("<blk> 0\\na 1")
    >>> table["a"], table[0]
    (1, '<blk>')
    """

    _id2sym: dict[int, Any] = field(default_factory=dict)
    _sym2id: dict[Any, int] = field(default_factory=dict)
    _next_available_id: int = 1
    eps: Any = "<eps>"

    def __class_getitem__(cls, symbol_type: Any) -> GenericAlias:
        return GenericAlias(cls, symbol_type)

    def __post_init__(self) -> None:
        if self._id2sym and self._sym2id and self._sym2id != {symbol: i for i, symbol in self._id2sym.items()}:
            raise ValueError("_id2sym and _sym2id disagree")
        self._id2sym.update({i: symbol for symbol, i in self._sym2id.items()})
        self._sym2id.update({symbol: i for i, symbol in self._id2sym.items()})
        if 0 not in self._id2sym and self.eps in self._sym2id:
            raise ValueError(f"{self.eps} must have id 0 unless another symbol does, but has {self._sym2id[self.eps]}")
        self.eps = self._id2sym.setdefault(0, self.eps)
        self._sym2id[self.eps] = 0
        self._next_available_id = max(self._next_available_id, max(self._id2sym) + 1)

    @staticmethod
    def from_str(s: str) -> SymbolTable:
        """The table in the text `s`, which has lines of `symbol id`."""
        symbols: dict[int, str] = {}
        ids: dict[str, int] = {}
        for line, fields in numbered_fields(s):
            if len(fields) != 2 or not re.fullmatch(r"[0-9]{1,10}", fields[1]) or int(fields[1]) >= 2**31:
                raise ValueError(f"line {line}: expected a symbol and its id, not {' '.join(fields)[:60]!r}")
            symbol, index = fields[0], int(fields[1])
            if symbol in ids:
                raise ValueError(f"line {line}: the symbol {symbol!r} is a duplicate; it has id {ids[symbol]}")
            if index in symbols:
                raise ValueError(f"line {line}: the id {index} is a duplicate; it belongs to {symbols[index]!r}")
            symbols[index], ids[symbol] = symbol, index
        return SymbolTable(symbols)

    @staticmethod
    def from_file(filename: FilePath) -> SymbolTable:
        """The table in the UTF-8 file `filename`, which has lines of `symbol id`."""
        text = read_text(filename)
        with naming(filename):
            return SymbolTable.from_str(text)

    def to_str(self) -> str:
        """Lines of `symbol id`, in order of id."""
        return "".join(f"{as_field(self._id2sym[index])} {index}\n" for index in self.ids)

    def to_file(self, filename: FilePath) -> None:
        """Write `to_str()` to `filename`, which appears whole or not at all."""
        with atomic_write(filename) as file:
            file.write(self.to_str().encode())

    def add(self, symbol: Any, index: int | None = None) -> int:
        """The id of `symbol`, which is added if it is new: at `index`, or else after the highest id."""
        if symbol in self._sym2id:
            return self._sym2id[symbol]
        index = self._next_available_id if index is None else as_int(index, "index")
        if index in self._id2sym:
            raise ValueError(f"cannot give {symbol!r} the id {index}, which belongs to {self._id2sym[index]!r}")
        self._sym2id[symbol], self._id2sym[index] = index, symbol
        self._next_available_id = max(self._next_available_id, index + 1)
        return index

    @overload
    def get(self, k: str) -> int: ...
    @overload
    def get(self, k: int) -> str: ...
    @overload
    def get(self, k: Any) -> Any: ...  # Symbols may be of any type.
    def get(self, k: Any) -> Any:
        """The symbol of `k` if that is an integer, or else its id; a KeyError if there is none."""
        return self._id2sym[int(k)] if isinstance(k, (int, numbers.Integral)) else self._sym2id[k]

    @checked
    def merge(self, other: SymbolTable) -> SymbolTable:
        """A new table with the entries of this one and of `other`, which must not contradict each other."""
        merged = SymbolTable(dict(self._id2sym))
        for index, symbol in other._id2sym.items():
            if merged.add(symbol, index) != index:
                raise ValueError(f"{symbol!r} has id {merged[symbol]} in one table and {index} in the other")
        return merged

    @property
    def ids(self) -> list[int]:
        """Every id, in increasing order."""
        return sorted(self._id2sym)

    @property
    def symbols(self) -> list[Any]:
        """Every symbol, sorted. Iterating over the table gives them in order of id instead."""
        return sorted(self._sym2id)

    @overload
    def __getitem__(self, item: str) -> int: ...
    @overload
    def __getitem__(self, item: int) -> str: ...
    @overload
    def __getitem__(self, item: Any) -> Any: ...  # Symbols may be of any type.
    def __getitem__(self, item: Any) -> Any:
        """The symbol of `item` if that is an integer, or else its id; a KeyError if there is none."""
        return self.get(item)

    def __contains__(self, item: Any) -> bool:
        return item in (self._id2sym if isinstance(item, (int, numbers.Integral)) else self._sym2id)

    def __iter__(self) -> Iterator[Any]:
        """The symbols, in order of id."""
        return (self._id2sym[index] for index in self.ids)

    def __len__(self) -> int:
        return len(self._id2sym)

    def __eq__(self, other: object) -> bool:
        return self._id2sym == other._id2sym if isinstance(other, SymbolTable) else NotImplemented

    def __setstate__(self, state: dict[str, Any]) -> None:
        """The state is k2's too. The two dicts are kept as they are, since callers edit them apart."""
        if not (isinstance(state, dict) and all(isinstance(state.get(name), dict) for name in ("_id2sym", "_sym2id"))):
            raise ValueError("the state of a SymbolTable must hold the dicts _id2sym and _sym2id")
        ids = [*state["_id2sym"], *state["_sym2id"].values(), state.get("_next_available_id", 1)]
        if not all(issubclass(kind, numbers.Integral) for kind in set(map(type, ids))):
            raise ValueError("the ids of a SymbolTable must be integers")
        self.__dict__.update({"_next_available_id": max(state["_id2sym"], default=0) + 1, **state})

    def __repr__(self) -> str:
        return f"<SymbolTable of {len(self)} symbols>"


# It checks its state, so a plain `torch.load` may rebuild it.
torch.serialization.add_safe_globals([SymbolTable])
