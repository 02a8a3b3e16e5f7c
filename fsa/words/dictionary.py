"""Reading pronunciation dictionaries: CMUdict's form, Kaldi's lexicon.txt and lexiconp.txt, and MFA's."""

import re
import unicodedata
from collections.abc import Iterator

from fsa.core.files import numbered_fields
from fsa.core.symbols import SymbolTable
from fsa.words.case import composed
from fsa.words.tokens import DISAMBIGUATION_MARK

_NUMBER = re.compile(r"[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?")
_NOISES = ("spn", "sil", "nsn")
_JOINED = re.compile(r"[^,;]+[,;].*[^,;]")
_VARIANT = re.compile(r"(.+)\([0-9]+\)")


def dictionary_entries(text: str, tokens: SymbolTable) -> Iterator[tuple[int, str, list[str], float]]:
    """The line number, word, tokens and probability of each entry."""
    names = _TokenNames(tokens)
    lines = [(line, entry) for line, fields in numbered_fields(text) if (entry := _uncommented(fields, names))]
    words = {fields[0] for _, fields in lines}
    if len(words) > 1 and all(_JOINED.fullmatch(word) and names[re.split("[,;]", word)[-1]] for word in words):
        raise ValueError(f"line {lines[0][0]}: put spaces or tabs between the fields, not commas or semicolons")
    # Digits can be tokens, so a column of numbers holds probabilities only if one of them is no token.
    seconds = {fields[1] for _, fields in lines if len(fields) > 1}
    numbers = set(filter(_NUMBER.fullmatch, seconds))
    has_probabilities = any(number not in tokens for number in numbers)
    # Montreal Forced Aligner adds three numbers about silence, which a CTC network has no use for, to some lines.
    has_silences = has_probabilities and any(_has_four_numbers(fields[1:], tokens) for _, fields in lines)
    for line, (word, *spelling) in lines:
        probability = 1.0
        if has_silences and _has_four_numbers(spelling, tokens):
            del spelling[1:4]
        if has_probabilities and spelling and spelling[0] in numbers:
            probability = float(spelling.pop(0))
        elif has_probabilities and spelling and not (has_silences or spelling[0].lower() in _NOISES):
            raise ValueError(f"line {line}: other lines have a probability after the word, not {spelling[0]!r}")
        if len(spelling) == 1 and spelling[0].lower() in _NOISES and not names[spelling[0]]:
            continue  # Such as `<unk> spn`, for a network that has no class for noise.
        if (variant := _VARIANT.fullmatch(word)) and variant[1] in words:
            word = variant[1]
        yield line, word, [names[name] or name for name in spelling], probability


def _has_four_numbers(fields: list[str], tokens: SymbolTable) -> bool:
    are_numbers = len(fields) > 4 and all(map(_NUMBER.fullmatch, fields[:4]))
    return are_numbers and not all(field in tokens for field in fields[1:4])


class _TokenNames(dict[str, str | None]):
    """The token that a field means, though it may differ in case or Unicode form, or have a stress digit."""

    def __init__(self, tokens: SymbolTable) -> None:
        self._tokens = tokens

    def __missing__(self, name: str) -> str | None:
        stems = (name, name[:-1]) if name[-1] in "012" and name[:-1].isalpha() else (name,)
        cases = (form for stem in stems for form in (stem, stem.lower(), stem.upper()))
        forms = (form for each in cases for form in (each, composed(each), unicodedata.normalize("NFD", each)))
        return self.setdefault(name, next((form for form in forms if form in self._tokens), None))


def _uncommented(fields: list[str], names: _TokenNames) -> list[str]:
    """Words and tokens can begin with # too, so it starts a comment only where it cannot be read as one of them."""
    if fields[0].startswith(";;;"):
        return []
    for i, field in enumerate(fields):
        if i and field[0] == "#" and not names[field] and not DISAMBIGUATION_MARK.fullmatch(field):
            fields = fields[:i]
            break
    if fields[0][0] == "#":
        spelling = [field for field in fields[1:] if not _NUMBER.fullmatch(field)]
        if fields[0] == "#" and not names["#"]:
            return []
        if not spelling or not all(names[field] for field in spelling):
            return []
    return fields
