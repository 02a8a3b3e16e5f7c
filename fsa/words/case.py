"""Letter case, where a model, a lexicon, a transcript and the tokens may each have their own."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable
from functools import cached_property

CASES: dict[str | None, Callable[[str], str]] = {"upper": str.upper, "lower": str.lower, None: str}


def folded(word: str) -> str:
    """The form in which two words that differ only in case are equal."""
    return word.casefold()


def case_of(text: str) -> str | None:
    return "upper" if text.isupper() else "lower" if text.islower() else None


def usual_case(words: Collection[str]) -> str | None:
    """The case of nine words in ten, if they share one."""
    cases = Counter(map(case_of, words))
    return next((case for case in ("lower", "upper") if cases[case] > 0.9 * len(words)), None)


class WordFinder:
    """Finds words in any case. Case matters only where the listed words tell it apart."""

    def __init__(self, words: Iterable[str]) -> None:
        self._words = dict.fromkeys(words)

    @cached_property
    def _by_fold(self) -> dict[str, list[str]]:
        groups: dict[str, list[str]] = {}
        for word in self._words:
            groups.setdefault(folded(word), []).append(word)
        return groups

    def __contains__(self, word: str) -> bool:
        return word in self._words

    def matches(self, word: str) -> list[str]:
        """The word itself if it is listed, or else those that differ only in case: in lower case, then in order."""
        if word in self._words:
            return [word]
        return sorted(self._by_fold.get(folded(word), []), key=lambda listed: listed != word.lower())
