"""The one rule that turns tokens into text, whichever tokenizer named them.

A token's *text* is what it writes. It begins with sentencepiece's mark if it starts a word. A byte that is no whole
character is a lone surrogate, as in Python's `surrogateescape`.
"""

import re
from collections.abc import Collection, Mapping

from fsa.words.case import composed

WORD_ENDS = ("|", "<space>", " ", "<SPACE>", "[SPACE]", "[space]")
WORD_PIECE_MARK = "\u2581"
SPECIAL = re.compile(r"<[^<>]+>|\[[^\[\]]+\]|#[0-9]+")
FALLBACK_BYTE = re.compile(r"<0x[0-9A-F]{2}>")
PARTIAL_BYTE = re.compile("[\udc80-\udcff]")

_BYTE_SPACE = "\u0120"
# Byte-level tokenizers name a printable byte by its Latin-1 character, and the others by those from U+0100 on.
_UNPRINTABLE = [*range(0x21), *range(0x7F, 0xA1), 0xAD]
_BYTES = {chr(0x100 + _UNPRINTABLE.index(byte) if byte in _UNPRINTABLE else byte): byte for byte in range(256)}


def token_texts(names: Mapping[int, str], blank: int) -> dict[int, str]:
    """The text of each token that writes something. Those such as <unk> do not."""
    names = {token: name for token, name in names.items() if token != blank}
    texts = {token: name for token, name in names.items() if name and not SPECIAL.fullmatch(name)}
    if is_byte_level(texts.values()):
        return _of_bytes({token: bytes(map(_BYTES.__getitem__, name)) for token, name in texts.items()})
    if _are_bert_pieces(texts.values()):
        texts = {i: name[2:] if re.match("##.", name) else WORD_PIECE_MARK + name for i, name in texts.items()}
    fallbacks = {token: bytes.fromhex(name[3:5]) for token, name in names.items() if FALLBACK_BYTE.fullmatch(name)}
    return {token: composed(text) if len(text) > 1 else text for token, text in texts.items()} | _of_bytes(fallbacks)


def _of_bytes(pieces: Mapping[int, bytes]) -> dict[int, str]:
    """A word holds no white space, so a line break or a tab parts words as a space does."""
    marked = {token: re.sub(rb"[\x00-\x20\x7f]+", b" ", piece) for token, piece in pieces.items()}
    return {i: piece.decode("ascii", "surrogateescape").replace(" ", WORD_PIECE_MARK) for i, piece in marked.items()}


def is_byte_level(names: Collection[str]) -> bool:
    """Maltese has the character for a space as a letter, but then the tokens have another way to part words."""
    spaced = [name for name in names if name[0] == _BYTE_SPACE]
    if not (spaced and _BYTES.keys() >= set("".join(names))):
        return False
    return max(map(len, spaced)) > 1 or "|" not in names or len(names) >= len(_BYTES)


def _are_bert_pieces(names: Collection[str]) -> bool:
    return any(re.match(r"##\w", name) for name in names) and not any(name[0] == WORD_PIECE_MARK for name in names)


def as_bytes(text: str) -> str:
    return text.encode("utf-8", "surrogatepass").decode("ascii", "surrogateescape")


def as_word(texts: str) -> str:
    """What the joined texts of one word's tokens say. A broken character becomes U+FFFD."""
    word = texts.replace(WORD_PIECE_MARK, "")
    return word.encode("utf-8", "surrogateescape").decode("utf-8", "replace") if PARTIAL_BYTE.search(word) else word
