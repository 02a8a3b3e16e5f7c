"""Reading a network's tokens, as each toolkit saves them."""

import json
import re
from itertools import pairwise
from typing import Any

from fsa.core.files import as_text, numbered_lines, split_fields
from fsa.core.symbols import SymbolTable
from fsa.words.token_texts import SPECIAL, WORD_ENDS, WORD_PIECE_MARK
from fsa.words.tokenizers import SentencePieces, Tokenizer, hugging_face_tokenizer

Pairs = list[tuple[str, Any]]  # A name, and what should be its id.

_FAIRSEQ_FIRST = ["<s>", "<pad>", "</s>", "<unk>"]  # Its dictionaries leave them out.
_FEWEST_COUNTS = 10  # Fewer falling numbers may be ids with a slip.
_SENTENCEPIECE_START = re.compile(rb"\n[\x03-\x7f]\n[\x01-\x7f].+?\x15", re.DOTALL)  # A piece, and its score.
_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]+)?")


def tokens_in(data: bytes) -> tuple[Pairs, Tokenizer | None]:
    """The tokens of a file, and what cuts words into them, if it holds that too."""
    if _SENTENCEPIECE_START.match(data[:200]):
        model = SentencePieces(data)
        return _numbered(model.names), model
    text = as_text(data)
    if not re.match(r'\s*(\{\s*("[^\n]*"\s*:|\})|\[\s*"[^\n]*")', text):
        return _from_lines(text), None
    return _from_json(text), hugging_face_tokenizer(text) if '"pre_tokenizer"' in text else None


def _numbered(names: list[Any]) -> Pairs:
    if wrong := [name for name in names if not isinstance(name, str)]:
        raise ValueError(f"tokens must be strings, but one is {wrong[0]!r:.40}")
    return [(name, index) for index, name in enumerate(names)]


def _from_lines(text: str) -> Pairs:
    lines = [line for _, line in numbered_lines(text)]
    rows = {number: fields for number, line in enumerate(lines, 1) if (fields := split_fields(line))}
    if 2 * sum(len(fields) > 1 for fields in rows.values()) < len(rows):
        return _numbered(_as_nemo_had_them(_one_to_a_line(lines, rows)))
    # A line of a space and an id names the space.
    spaces = [
        number for number, fields in rows.items() if len(fields) == 1 and re.match(r" [ \t]*\d", lines[number - 1])
    ]
    rows |= {number: [" ", *rows[number]] for number in spaces[:1]}
    if all(len(fields) == 2 and _NUMBER.fullmatch(fields[1]) for fields in rows.values()):
        names, values = [name for name, _ in rows.values()], [float(value) for _, value in rows.values()]
        if values.count(0) and max(values) == 0 and 2 * sum(value < 0 for value in values) >= len(values) > 2:
            return _numbered(names)  # Sentencepiece's .vocab file, with scores.
        if len(values) >= _FEWEST_COUNTS and all(a >= b for a, b in pairwise(values)) and _are_counts(values):
            return _numbered(_FAIRSEQ_FIRST + names)
    for number in spaces[:1]:
        lines[number - 1] = f"\0 {rows[number][1]}"
    table = SymbolTable.from_str("\n".join(lines))
    return [(" " if name == "\0" and spaces else name, index) for index, name in table._id2sym.items()]


def _are_counts(falling: list[float]) -> bool:
    """Ids in falling order would leave none out, and repeat none."""
    return falling[-1] >= 0 and any(a - b != 1 for a, b in pairwise(falling))


def _one_to_a_line(lines: list[str], rows: dict[int, list[str]]) -> list[str]:
    """A token's id is its place. A line of spaces is the space, unless another token parts words."""
    if 2 * sum(bool(re.fullmatch(r".+[,;][0-9]+", fields[0])) for fields in rows.values()) > len(rows):
        raise ValueError(f"line {min(rows)}: put a space between a token and its id, not a comma or a semicolon")
    if not any(name in WORD_ENDS or name.startswith((WORD_PIECE_MARK, "##")) for name, *_ in rows.values()):
        spaces = [number for number, line in enumerate(lines, 1) if line and number not in rows]
        empty = [number for number in range(min(rows), max(rows)) if number not in rows]
        if len(empty) == 1 and not spaces:
            raise ValueError(f"line {empty[0]}: it is empty; remove it, or name its token, as <space> or <blank>")
        rows = dict(sorted((rows | {number: [" "] for number in spaces[:1]}).items()))
    first_lines: dict[str, int] = {}
    for number, (name, *rest) in rows.items():
        if rest:
            raise ValueError(f"line {number}: expected one token, as on other lines, not {lines[number - 1][:60]!r}")
        if first_lines.setdefault(name, number) != number:
            raise ValueError(f"line {number}: the token {name!r} is a duplicate of line {first_lines[name]}")
    return list(first_lines)


def _as_nemo_had_them(names: list[str]) -> list[str]:
    """NeMo's vocab.txt has sentencepiece's pieces in BERT's manner, except for the bare mark, and leaves out <unk>."""
    is_marked = [name for name in names if name.startswith(WORD_PIECE_MARK)] == [WORD_PIECE_MARK]
    if not (is_marked and any(re.match(r"##\w", name) for name in names)) or any(map(SPECIAL.fullmatch, names)):
        return names
    bare = (name.removeprefix(WORD_PIECE_MARK) for name in names)
    return ["<unk>", *(name[2:] if re.match("##.", name) else WORD_PIECE_MARK + name for name in bare)]


class _Object(list[tuple[str, Any]]):
    """A JSON object that keeps repeated keys."""


def _from_json(text: str) -> Pairs:
    try:
        return _in_json(json.loads(text, object_pairs_hook=_Object))
    except RecursionError:
        raise ValueError("expected an object of tokens and their ids, but the JSON is deeply nested") from None
    except (TypeError, LookupError) as error:
        raise ValueError(f"this is no list or table of tokens, nor a tokenizer.json ({error})") from None


def _in_json(value: Any) -> Pairs:
    if not isinstance(value, _Object):
        return _numbered(value)
    fields = dict(value)
    if isinstance(fields.get("model"), _Object) and "vocab" in dict(fields["model"]):
        return _of_tokenizer(dict(fields["model"]), fields.get("added_tokens") or [])
    if isinstance(fields.get("labels"), list):  # pyctcdecode's alphabet.json.
        return _numbered(fields["labels"])
    if value and all(isinstance(each, _Object) for each in fields.values()):
        if len(value) > 1:
            languages = ", ".join(list(fields)[:3])
            raise ValueError(f"it has tokens for {len(value)} languages, such as {languages}; keep the one you need")
        return _in_json(value[0][1])
    if value and all(key.isdecimal() and isinstance(name, str) for key, name in value):
        return [(name, int(key)) for key, name in value]
    return value


def _of_tokenizer(model: dict[str, Any], added: list[_Object]) -> Pairs:
    """A tokenizer.json. Its unigram models list pieces with scores, and the others with ids."""
    if model.get("end_of_word_suffix") or model.get("continuing_subword_prefix") not in (None, "", "##"):
        raise ValueError("its pieces mark words in a way that is not supported: only a mark at the start, or ##, is")
    vocabulary = model["vocab"]
    pairs = list(vocabulary) if isinstance(vocabulary, _Object) else _numbered([each[0] for each in vocabulary])
    return pairs + [(token["content"], token["id"]) for token in map(dict, added)]
