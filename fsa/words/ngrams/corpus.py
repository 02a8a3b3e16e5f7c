"""A text as the ids of its words or tokens, to train a model on or to score."""

import errno
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from itertools import islice

from fsa.core.files import FilePath, NoSuchFile, naming, opened, split_words
from fsa.words.lexicon import Lexicon
from fsa.words.ngrams.model import SENTENCE_END, SENTENCE_START, UNKNOWN, Sentences
from fsa.words.scripts import are_uncut, characters
from ragged import _native

Text = FilePath | Sentences

MARKS = (UNKNOWN, SENTENCE_START, SENTENCE_END)  # They have the first ids, as in cuda/host/corpus.h.

NEMO_OFFSET = 100  # NeMo writes token i as the character 100 + i.

_SENTENCES_IN_A_BLOCK = 4096


def are_nemo_tokens(words: Sequence[str]) -> bool:
    """Whether these different words are most of a run of characters that begins as NeMo's does, and passes ASCII."""
    if not words or any(len(word) != 1 for word in words):
        return False
    return ord(min(words)) >= NEMO_OFFSET and 128 <= ord(max(words)) < NEMO_OFFSET + 2 * len(words)


def read_corpus(
    text: Text, lexicon: Lexicon | None, is_word: Callable[[str], object], progress: bool
) -> tuple[_native.Corpus, list[str]]:
    """The corpus, and the name of each of its ids. `is_word` is as for `split_words`."""
    corpus = _native.Corpus()
    if isinstance(text, (str, os.PathLike)):
        if isinstance(text, str) and not os.path.lexists(text):
            raise NoSuchFile(errno.ENOENT, "No such file of text; in Python, put sentences in a list", text)
        with opened(text, progress) as source:
            return corpus, _read(corpus, (lines for lines, _ in source.text_blocks()), lexicon, is_word)
    with naming("text"):
        return corpus, _read(corpus, _blocks(text), lexicon, is_word)


def _blocks(sentences: Sentences) -> Iterator[str]:
    rest = iter(sentences)
    while block := list(islice(rest, _SENTENCES_IN_A_BLOCK)):
        try:
            lines = [each if isinstance(each, str) else " ".join(each) for each in block]
        except TypeError:
            raise TypeError("text must be a file's name, or sentences that are strings or lists of strings") from None
        yield "".join(line.replace("\r", " ").replace("\n", " ") + "\n" for line in lines)


def _read(
    corpus: _native.Corpus, blocks: Iterator[str], lexicon: Lexicon | None, is_word: Callable[[str], object]
) -> list[str]:
    for lines in blocks:
        if "\0" in lines:
            raise ValueError("it holds a NUL character, so it is not UTF-8 text")
        corpus.read(lines)
    if not corpus.num_sentences:
        raise ValueError("it has no sentences")
    fields = corpus.vocabulary[len(MARKS) :]
    if lexicon is None and are_nemo_tokens(fields):  # Some of them are Unicode's spaces.
        return corpus.vocabulary
    rows = [split_words(field, is_word) for field in fields]
    if lexicon is None and not "".join(fields).isascii() and are_uncut(fields):
        rows = [[unit for word in row for unit in ([word] if is_word(word) else characters(word))] for row in rows]
    if lexicon is None and all(row == [field] for row, field in zip(rows, fields)):
        return corpus.vocabulary
    if lexicon is not None:
        rows = _in_tokens(rows, lexicon)
    ids = {name: i for i, name in enumerate(dict.fromkeys([*MARKS, *_writing_tokens(lexicon)]))}
    if any(SENTENCE_START in row or SENTENCE_END in row for row in rows):
        raise ValueError(f"{SENTENCE_START} and {SENTENCE_END} must be set apart by ordinary spaces")
    spellings = [[ids.setdefault(name, len(ids)) for name in row] for row in rows]
    corpus.spell([[mark] for mark in range(len(MARKS))] + spellings)
    return list(ids)


def _writing_tokens(lexicon: Lexicon | None) -> list[str]:
    """A model over tokens lists them all, so that one which the text lacks is not impossible."""
    if lexicon is None:
        return []
    separators = [] if lexicon.separator is None else [lexicon.separator]
    return [str(lexicon.tokens[token]) for token in sorted([*lexicon._alphabet.letters.values(), *separators])]


def _in_tokens(rows: list[list[str]], lexicon: Lexicon) -> list[list[str]]:
    """Each word becomes its likeliest spelling, as the network emits it."""
    separators = [] if lexicon.separator is None else [str(lexicon.tokens[lexicon.separator])]
    tokens, unspelled = {}, []
    for word in dict.fromkeys(word for row in rows for word in row):
        if spellings := lexicon._scored_spellings(word):
            tokens[word] = [str(lexicon.tokens[token]) for token in max(spellings, key=spellings.__getitem__)]
        else:
            tokens[word] = [UNKNOWN, *separators]
            unspelled.append(word)
    if unspelled:
        examples = ", ".join(map(repr, unspelled[:3]))
        if len(unspelled) == len(tokens):
            raise ValueError(f"none of its words ({examples}) can be spelled in the tokens")
        message = f"{len(unspelled)} of {len(tokens)} words cannot be spelled in the tokens, such as {examples}"
        warnings.warn(f"{message}; they count as {UNKNOWN}", stacklevel=1)
    return [[token for word in row for token in tokens[word]] for row in rows]
