"""A network's tokens, and the part that each plays in writing words."""

import json
import operator
import re

from fsa.core.files import FilePath, naming, read_text
from fsa.core.symbols import SymbolTable

WORD_ENDS = ("|", "<space>", " ")
WORD_PIECE_MARK = "\u2581"
DISAMBIGUATION_MARK = re.compile(r"#[0-9]+")
_MAX_TOKENS = 1 << 30  # A graph numbers a piece for each token after its words, in 32 bits.
_BLANKS = ("<blk>", "<blank>", "<pad>", "[pad]")
_SPECIAL = re.compile(r"<[^<>]+>|\[[^\[\]]+\]|#[0-9]+")


def read_tokens(path: FilePath) -> SymbolTable:
    """Read lines of `token id`, or a Hugging Face vocab.json."""
    text = read_text(path)
    with naming(path):
        tokens = _from_json(text) if re.match(r'\s*\{\s*["}]', text) else SymbolTable.from_str(text)
        if len(tokens) == 1:
            raise ValueError("there must be a blank and at least one other token")
    return tokens


def _from_json(text: str) -> SymbolTable:
    try:
        pairs = json.loads(text, object_pairs_hook=list)
    except RecursionError:
        raise ValueError("expected an object of tokens and their ids, but the JSON is deeply nested") from None
    names: dict[int, str] = {}
    ids: dict[str, int] = {}
    for name, index in pairs:
        if type(index) is not int or not 0 <= index < 2**31:
            raise ValueError(f"expected an object of tokens and their ids, but {name!r} has {index!r:.40}")
        if names.setdefault(index, name) != name:
            raise ValueError(f"{names[index]!r} and {name!r} both have the id {index}")
        if ids.setdefault(name, index) != index:
            raise ValueError(f"{name!r} has both the ids {ids[name]} and {index}")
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


def in_case(word: str, case: str | None) -> str:
    return word.upper() if case == "upper" else word.lower() if case == "lower" else word


def case_of(text: str) -> str | None:
    return "upper" if text.isupper() else "lower" if text.islower() else None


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
        return (in_case(word, self.case),) if self.case else (word, word.lower(), word.upper())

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
