"""Letter case and Unicode form, where a model, a lexicon, a transcript and the tokens may each have their own."""

import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable
from functools import cached_property

_DOTLESS_I, _DOTTED_CAPITAL_I, _SHARP_S, _CAPITAL_SHARP_S = "\u0131", "\u0130", "\u00df", "\u1e9e"
_TURKISH = {
    "lower": str.maketrans({"I": _DOTLESS_I, _DOTTED_CAPITAL_I: "i"}),
    "upper": str.maketrans({"i": _DOTTED_CAPITAL_I, _DOTLESS_I: "I"}),
}
_SAME = str.maketrans({"\u03c2": "\u03c3", "\u2019": "'"})  # The final sigma, and the typographic apostrophe.
_MOST_TURKISH_LETTERS = 60  # In one case. A network with more serves many languages.


def composed(text: str) -> str:
    """The one normal form in which text is compared and written: NFC."""
    return unicodedata.normalize("NFC", text)


def recased(text: str, case: str | None, is_turkish: bool = False) -> str:
    """In "upper" or "lower" case, and composed. Unlike in `str.upper`, a sharp s does not become SS."""
    text = composed(text)
    if case is None:
        return text
    text = text.translate(_TURKISH[case]) if is_turkish else text
    if case == "lower":
        return composed(text.replace(_DOTTED_CAPITAL_I, "i").lower())
    return composed(_SHARP_S.join(map(str.upper, text.split(_SHARP_S))))


def folded(word: str, is_turkish: bool = False) -> str:
    """The form in which two words that differ only in case, or in how Unicode writes them, are equal."""
    if word.isascii() and not is_turkish:
        return word.lower()
    return recased(word, "lower", is_turkish).replace("i\u0307", "i").translate(_SAME)


def is_turkish(texts: Iterable[str]) -> bool:
    """Whether the capital of i is a dotted one in these words or tokens, as in Turkish and Azerbaijani."""
    text = "".join(texts)
    if text.isascii() or (_DOTLESS_I not in text and _DOTTED_CAPITAL_I not in text):
        return False
    is_common = 200 * (text.count(_DOTLESS_I) + text.count(_DOTTED_CAPITAL_I)) > len(text)
    return is_common and (len(text) > 1000 or sum(map(str.isalpha, set(text.lower()))) <= _MOST_TURKISH_LETTERS)


def sharp_s_forms(text: str) -> list[str]:
    """What a sharp s becomes where the tokens lack it."""
    if _SHARP_S not in text:
        return []
    return [text.replace(_SHARP_S, s) for s in ((_CAPITAL_SHARP_S, "SS") if case_of(text) == "upper" else ("ss",))]


def case_of(text: str) -> str | None:
    text = text.replace(_SHARP_S, "")  # It is written among capitals too.
    return "upper" if text.isupper() else "lower" if text.islower() else None


def usual_case(words: Collection[str]) -> str | None:
    """The case of nine words in ten, if they share one."""
    cases = Counter(map(case_of, words))
    return next((case for case in ("lower", "upper") if cases[case] > 0.9 * len(words)), None)


class WordFinder:
    """Finds words in any case and Unicode form. Case matters only where the listed words tell it apart."""

    def __init__(self, words: Iterable[str]) -> None:
        self._words = dict.fromkeys(words)

    @cached_property
    def _is_turkish(self) -> bool:
        return is_turkish(self._words)

    @cached_property
    def _by_fold(self) -> dict[str, list[str]]:
        groups: dict[str, list[str]] = {}
        for word in self._words:
            groups.setdefault(_coarse(word), []).append(word)
        return groups

    def __contains__(self, word: str) -> bool:
        return word in self._words

    def matches(self, word: str, strict: bool = False) -> list[str]:
        """The word itself if it is listed, or else those that differ only in case: in lower case, then in order.

        Unless `strict`, the SS of a word in capitals also matches a sharp s, if nothing else matches.
        """
        if word in self._words:
            return [word]
        near = self._by_fold.get(_coarse(word), [])
        if not near:
            return []
        turkish = self._is_turkish or _DOTLESS_I in word
        found = (
            [each for each in near if composed(each) == composed(word)]
            or [each for each in near if folded(each, turkish) == folded(word, turkish)]
            or [each for each in near if folded(each, not turkish) == folded(word, not turkish)]
            or [each for each in near if not strict and (each.upper() == word or word.upper() == each)]
        )
        return sorted(found, key=lambda listed: listed != word.lower())


def _coarse(word: str) -> str:
    """Equal for any two words that might match."""
    return word.lower() if word.isascii() else folded(word).replace(_DOTLESS_I, "i").replace(_SHARP_S, "ss")
