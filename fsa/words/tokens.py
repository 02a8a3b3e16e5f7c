"""A network's tokens as a table, and their ids as labels."""

import numbers
import operator
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

from fsa.core.files import FilePath, NoSuchFile, naming, read_bytes
from fsa.core.symbols import SymbolTable
from fsa.words.token_files import tokens_in
from fsa.words.tokenizers import Tokenizer
from ragged.arguments import checked

DISAMBIGUATION_MARK = re.compile(r"#[0-9]+")

Tokens = SymbolTable | FilePath | Mapping[str, int] | Mapping[int, str] | Sequence[str]


@checked
def read_tokens(path: Tokens) -> SymbolTable:
    """A network's tokens as a SymbolTable. Every function that takes tokens reads them with this one.

    `path` is a file with lines of `token id` or of one token each, fairseq's dictionary, a Hugging Face vocab.json or
    tokenizer.json, a JSON list, or a sentencepiece model. It may also be a list of the tokens in the order of the
    network's classes, a dict between tokens and their ids, or a SymbolTable, which is returned.

    >>> read_tokens(["<blk>", "a", "b"])["b"], read_tokens({"<blk>": 0, "a": 1})[1]
    (2, 'a')
    """
    return tokens_and_tokenizer(path)[0]


def tokens_and_tokenizer(path: Tokens) -> tuple[SymbolTable, Tokenizer | None]:
    if isinstance(path, SymbolTable):
        return path, None
    if not isinstance(path, (str, os.PathLike)):
        return _with_a_token(_from_pairs(_pairs_of(path))), None
    try:
        data = read_bytes(path)
    except FileNotFoundError as error:
        raise NoSuchFile(error.errno, error.strerror, error.filename) from None
    with naming(path):
        pairs, tokenizer = tokens_in(data)
        return _with_a_token(_from_pairs(pairs)), tokenizer


def _with_a_token(tokens: SymbolTable) -> SymbolTable:
    if len(tokens) == 1:
        raise ValueError("there must be a blank and at least one other token")
    return tokens


def _pairs_of(tokens: Any) -> list[tuple[str, Any]]:
    """(name, id) from a list, or from a dict in either direction."""
    items = list(tokens.items() if isinstance(tokens, Mapping) else enumerate(tokens))
    pairs = [(key, value) if isinstance(key, str) else (value, key) for key, value in items]
    if wrong := [name for name, _ in pairs if not isinstance(name, str)]:
        raise TypeError(f"tokens must be strings, but one is {wrong[0]!r:.40}")
    return [(str(name), int(index) if isinstance(index, numbers.Integral) else index) for name, index in pairs]


def _from_pairs(pairs: list[tuple[str, Any]]) -> SymbolTable:
    names: dict[int, str] = {}
    ids: dict[str, int] = {}
    for name, index in pairs:
        if type(index) is not int or not 0 <= index < 2**31:
            raise ValueError(f"expected an object of tokens and their ids, but {name!r} has {index!r:.40}")
        if names.setdefault(index, name) != name:
            raise ValueError(f"{names[index]!r} and {name!r} both have the id {index}")
        if ids.setdefault(name, index) != index:
            raise ValueError(f"the token {name!r} has both the ids {ids[name]} and {index}")
    return SymbolTable(names)


def token_id(tokens: SymbolTable, token: int | str, role: str, *, may_follow: bool = False) -> int:
    """A token given by name or id. With `may_follow`, it may be the class just after the table's last."""
    if not isinstance(token, str):
        token = operator.index(token)
        if may_follow and token == max(tokens.ids) + 1:
            return token
    if token not in tokens:
        raise ValueError(f"{role} is {token!r}, which is not among the tokens")
    return tokens[token] if isinstance(token, str) else token


def as_label(tokens: Any, blank: int) -> Any:
    """The label of a token, or of each in an array, in a graph over tokens.

    There label 0 is epsilon. So where the blank is another class, the two trade ids: token 0 takes the blank's.
    """
    return tokens + blank * (tokens == 0)


def as_token(labels: Any, blank: int) -> Any:
    """The inverse of `as_label`."""
    return labels * (labels != blank)


def label_names(tokens: SymbolTable, blank: int) -> SymbolTable:
    """The tokens under the ids that `as_label` gives them, and the blank under 0."""
    return SymbolTable({0 if i == blank else as_label(i, blank): name for i, name in tokens._id2sym.items()})
