"""Scripts that put no spaces between words: Chinese and Japanese, and Thai, Lao, Khmer, Burmese and Tibetan."""

import re
import unicodedata
from collections.abc import Sequence
from functools import cache
from itertools import pairwise

# In these a character is a syllable or a word. In the others it is a letter.
_SYLLABIC = "\u3005-\u3007\u3041-\u30fa\u30fc-\u30ff\u31f0-\u31ff\u3400-\u9fff\uf900-\ufaff\uff66-\uff9f"
_SYLLABIC += "\U00020000-\U000323af"
_ALPHABETIC = "\u0e01-\u0eff\u0f00-\u109f\u1780-\u17ff"
_WIDE_PUNCTUATION = "\u3001-\u303f\u30fb\uff01-\uff0f\uff1a-\uff20\uff5b-\uff65"

SYLLABLE = re.compile(f"[{_SYLLABIC}]")
UNSPACED = re.compile(f"[{_SYLLABIC}{_ALPHABETIC}]")
_NEEDS_NO_SPACE = re.compile(f"[{_SYLLABIC}{_WIDE_PUNCTUATION}]")
_HOLDS_NEXT = "\u0e40\u0e41\u0e42\u0e43\u0e44\u0ec0\u0ec1\u0ec2\u0ec3\u0ec4\u1039\u17d2"  # Vowels, and stacking signs.
_HOLDS_LAST = "\u0e30\u0e32\u0e33\u0e45\u0e46\u0eb0\u0eb2\u0eb3\u0ec6"
_LONGEST_WORD, _LONGEST_PHRASE = 8, 40  # In syllables, and in letters.
_MEAN_WORD = 4.5  # In syllables. No vocabulary reaches it.


def characters(text: str) -> list[str]:
    """The text in characters of these scripts, each with its marks and punctuation. Other runs stay whole."""
    units: list[str] = []
    last = ""  # The last letter or digit of the last unit.
    opening = ""  # Brackets and quotes that wait for their letter.
    for character in text:
        category = unicodedata.category(character)
        is_base = category[0] in "LN" and character not in _HOLDS_LAST
        if category in ("Ps", "Pi") or (not is_base and (opening or not units)):
            opening += character
        elif not is_base:
            units[-1] += character
        elif units and (units[-1][-1] in _HOLDS_NEXT or not _parts(units[-1][-1], last, character)):
            units[-1], opening, last = units[-1] + opening + character, "", character
        else:
            units.append(opening + character)
            opening, last = "", character
    return [*units[:-1], "".join(units[-1:]) + opening] if text else []


def _parts(before: str, last_letter: str, letter: str) -> bool:
    return bool(UNSPACED.match(letter) or UNSPACED.match(last_letter) or _NEEDS_NO_SPACE.match(before))


def is_run(text: str, is_alone: bool) -> bool:
    """Whether text without spaces is several words. `is_alone` says that it is its whole sentence."""
    if text.isascii() or not UNSPACED.search(text):
        return False
    if num_syllables := len(SYLLABLE.findall(text)):
        return is_alone or num_syllables > _LONGEST_WORD or bool(re.search(f"[{_WIDE_PUNCTUATION}]", text))
    return len(text) > _LONGEST_PHRASE


def is_unspaced(texts: Sequence[str]) -> bool:
    """Whether two, and a third, are in these scripts. A network for Thai may also have every Latin letter."""
    return 3 * sum(1 for text in texts if UNSPACED.search(text)) >= max(len(texts), 4)


def are_uncut(fields: Sequence[str]) -> bool:
    """Whether the different fields of a text are sentences, by their mean length, rather than words."""
    sizes = [len(SYLLABLE.findall(field)) or len(field) / 4 for field in fields if UNSPACED.search(field)]
    return 2 * len(sizes) > len(fields) and sum(sizes) > _MEAN_WORD * len(sizes)


def gap_between(before: str, after: str) -> str:
    """What a reader expects between two words: a space, or nothing."""
    if before.isascii():
        return " "
    end, start = before.rstrip("\u201d\u2019")[-1:], after.lstrip("\u201c\u2018")[:1]
    if _NEEDS_NO_SPACE.match(end) and _NEEDS_NO_SPACE.match(start):
        return ""
    are_letters = UNSPACED.match(end) and UNSPACED.match(start) and 1 in map(len, map(characters, (before, after)))
    return "" if are_letters or re.match(f"[{_WIDE_PUNCTUATION}]", end) else " "


def written_out(words: Sequence[str]) -> str:
    """Words as running text."""
    return "".join([*words[:1], *(gap_between(before, after) + after for before, after in pairwise(words))])


def joined(words: Sequence[str]) -> str:
    """Words with spaces between them, unless they are only the characters of a script that has none."""
    text = " ".join(words)
    if text.isascii() or not UNSPACED.search(text) or any(len(characters(word)) > 1 for word in words):
        return text
    return written_out(words)


def width(text: str) -> int:
    """In columns: two for a Chinese character, and none for a combining mark."""
    return len(text) if text.isascii() else sum(map(_columns, text))


@cache
def _columns(character: str) -> int:
    is_visible = unicodedata.category(character) not in ("Mn", "Me", "Cf")
    return is_visible * (1 + (unicodedata.east_asian_width(character) in "WF"))
