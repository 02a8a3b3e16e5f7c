"""A network's tokens, and the part that each plays in writing words."""

import json
import numbers
import operator
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

from fsa.core.files import FilePath, NoSuchFile, naming, read_text
from fsa.core.symbols import SymbolTable
from fsa.words.case import CASES, case_of
from ragged.arguments import checked

WORD_ENDS = ("|", "<space>", " ")
WORD_PIECE_MARK = "\u2581"
DISAMBIGUATION_MARK = re.compile(r"#[0-9]+")
_MAX_TOKENS = 1 << 30  # A graph numbers a piece for each token after its words, in 32 bits.
_BLANKS = ("<blk>", "<blank>", "<pad>", "[pad]")
_SPECIAL = re.compile(r"<[^<>]+>|\[[^\[\]]+\]|#[0-9]+")


Tokens = SymbolTable | FilePath | Mapping[str, int] | Mapping[int, str] | Sequence[str]


@checked
def read_tokens(path: Tokens) -> SymbolTable:
    """A network's tokens as a SymbolTable. Every function that takes tokens reads them with this one.

    `path` is a file with lines of `token id`, or a Hugging Face vocab.json. It may also be a list of the tokens in
    the order of the network's classes, a dict between tokens and their ids, or a SymbolTable, which is returned.

    >>> read_tokens(["<blk>", "a", "b"])["b"], read_tokens({"<blk>": 0, "a": 1})[1]
    (2, 'a')
    """
    if isinstance(path, SymbolTable):
        return path
    if not isinstance(path, (str, os.PathLike)):
        return _with_a_token(_from_pairs(_pairs_of(path)))
    try:
        text = read_text(path)
    except FileNotFoundError as error:
        raise NoSuchFile(error.errno, error.strerror, error.filename) from None
    with naming(path):
        return _with_a_token(_from_json(text) if re.match(r'\s*\{\s*["}]', text) else SymbolTable.from_str(text))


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


def _from_json(text: str) -> SymbolTable:
    try:
        pairs = json.loads(text, object_pairs_hook=list)
    except RecursionError:
        raise ValueError("expected an object of tokens and their ids, but the JSON is deeply nested") from None
    return _from_pairs(pairs)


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


class Alphabet:
    """Tokens sorted by their roles. `letters` are those that write text: characters, word pieces or phones."""

    def __init__(self, tokens: SymbolTable, blank: int | str | None, silence: int | str | None) -> None:
        ids = {str(name): index for name, index in tokens._sym2id.items()}
        if outside := [index for index in (*ids.values(), *tokens._id2sym) if not 0 <= index < _MAX_TOKENS]:
            raise ValueError(f"a token has the id {outside[0]}, but a network's classes are from 0 to below 2^30")
        if blank is None:
            lowered = {name.lower(): index for name, index in ids.items()}
            blank = next((lowered[name] for name in _BLANKS if name in lowered), 0)
        self.blank = token_id(tokens, blank, "the blank", may_follow=True)
        self.silence = None if silence is None else token_id(tokens, silence, "the silence")
        if self.silence == self.blank:
            raise ValueError("the silence cannot be the blank, which is always allowed between words")
        ids = {name: index for name, index in ids.items() if index != self.blank}
        self.has_pieces = any(name.startswith(WORD_PIECE_MARK) for name in ids)
        self.separator = None if self.has_pieces else next((ids[name] for name in WORD_ENDS if name in ids), None)
        ids = {name: index for name, index in ids.items() if index not in (self.separator, self.silence)}
        self.letters = {name: index for name, index in ids.items() if name and not _SPECIAL.fullmatch(name)}
        # Classes of the network that write nothing. Marks such as #0 are in the table only for graphs' sake.
        self.specials = sorted(
            index for name, index in ids.items() if name not in self.letters and not DISAMBIGUATION_MARK.fullmatch(name)
        )
        self.case = case_of("".join(self.letters))

    def forms(self, word: str) -> tuple[str, ...]:
        """The ways to write a word that are worth trying, the best first."""
        return (CASES[self.case](word),) if self.case else (word, word.lower(), word.upper())

    def split(self, text: str) -> tuple[int, ...] | None:
        """One token to a character, or else the fewest word pieces."""
        if not self.has_pieces:
            return tuple(map(self.letters.__getitem__, text)) if all(map(self.letters.__contains__, text)) else None
        text = WORD_PIECE_MARK + text
        fewest: dict[int, tuple[int, ...]] = {0: ()}  # [characters covered]
        for end in range(1, len(text) + 1):
            ways = [(*ids, self.letters[text[at:end]]) for at, ids in fewest.items() if text[at:end] in self.letters]
            if ways:
                fewest[end] = min(ways, key=len)
        return fewest.get(len(text))
