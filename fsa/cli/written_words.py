"""Between words as they are written, with punctuation, and the words that a lexicon can spell."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

from fsa.decoding.spans import Span
from fsa.words.lexicon import Lexicon

_INNER_APOSTROPHE = re.compile(r"(?<=\w)[\u2019\u02bc](?=\w)")
_BREAKS = re.compile(r"[-/\u2010-\u2015\u2026\s]+|\.\.+|(?<=\w)[,;:\u3001\u3002\uff0c](?=\w)")


def spoken_parts(word: str, lexicon: Lexicon) -> list[str]:
    """The word with as little punctuation taken out as lets it be spelled: none of "--", and two of "well-known".

    A part that still cannot be spelled is returned too, for the aligner to report.
    """
    text = _INNER_APOSTROPHE.sub("'", unicodedata.normalize("NFC", word))
    silent = "".join(mark for mark in text if _is_mark(mark) and mark not in lexicon.tokens)
    for form in (word, text, text.rstrip(silent), text.strip(silent)):
        if lexicon.spellings(form):
            return [form]
    if len(parts := _BREAKS.split(text)) > 1:
        return [spoken for part in parts for spoken in spoken_parts(part, lexicon)]
    bare = "".join(character for character in text if character not in silent)
    return [bare] if bare else []


def _is_mark(character: str) -> bool:
    """Punctuation, or an invisible character such as a soft hyphen."""
    category = unicodedata.category(character)
    return category[0] == "P" or category == "Cf"


def written_spans(words: Sequence[str], parts: Sequence[Sequence[str]], spoken: Sequence[Span]) -> list[Span]:
    """Join the spans of each word's `parts`. A word with none joins the one before it, or else the one after."""
    spans: list[Span] = []
    leading: list[str] = []
    remaining = iter(spoken)
    for word, its_parts in zip(words, parts):
        own = list(islice(remaining, len(its_parts)))
        if own:
            frames = sum(part.end - part.start for part in own)
            confidence = sum(part.confidence * (part.end - part.start) for part in own) / frames
            spans.append(Span(word if spans else " ".join([*leading, word]), own[0].start, own[-1].end, confidence))
        elif spans:
            spans[-1] = replace(spans[-1], text=f"{spans[-1].text} {word}")
        else:
            leading.append(word)
    return spans
