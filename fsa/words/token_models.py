"""Telling a language model over a network's tokens from one over words."""

from collections.abc import Callable

from fsa.words.case import WordFinder
from fsa.words.lexicon import Lexicon, is_marker
from fsa.words.ngrams.corpus import NEMO_OFFSET, are_nemo_tokens
from fsa.words.ngrams.model import IMPOSSIBLE, NgramModel
from fsa.words.token_texts import WORD_ENDS, WORD_PIECE_MARK

_SEPARATORS = (*WORD_ENDS, WORD_PIECE_MARK, "<sp>", "_", "#")
_LEAST_SHARE = 0.9  # Of a model's vocabulary, that must be tokens.
_MOST_WORDS_PER_TOKEN = 4
_PIECE_MARKS = (WORD_PIECE_MARK, "##", "\u0120")
_LEAST_MARKED_SHARE = 0.1  # Of a vocabulary of word pieces.
_MOST_LETTERS = 200  # A script with more, such as Chinese, may have a word for each.
_SAMPLED_WORDS = 1000


def token_words(lm: NgramModel, lexicon: Lexicon, unit: str | None) -> dict[int, int] | None:
    """The model's word for each token that it has, or None if it is a model over words. `unit` overrules the guess."""
    if unit not in (None, "words", "tokens"):
        raise ValueError(f"unit must be 'words' or 'tokens', not {unit!r}")
    if unit == "words":
        return None
    found = _matched(lm, lexicon, unit)
    if found is None and not lexicon._listed and (kind := _kind_of_tokens(lm.vocabulary)):
        raise ValueError(
            f"the language model is over {kind}, such as {_examples(lm.vocabulary)}, but not over this network's "
            f"{len(lexicon.tokens)} tokens; train one with `fsa lm train --tokens`, or use a model over words"
        )
    return found


def _kind_of_tokens(vocabulary: list[str]) -> str | None:
    """What the words are, if they are plainly some network's tokens."""
    step = 1 + len(vocabulary) // _SAMPLED_WORDS
    words = [word for word in vocabulary[::step] if not is_marker(word)]
    if sum(word.startswith(_PIECE_MARKS) for word in words) > _LEAST_MARKED_SHARE * len(words):
        return "word pieces"
    if step == 1 and are_nemo_tokens(words):
        return "tokens in NeMo's code"
    is_alphabet = len(vocabulary) <= _MOST_LETTERS and all(len(word) == 1 for word in words)
    return "characters" if is_alphabet and not set(WORD_ENDS).isdisjoint(vocabulary) else None


def _examples(vocabulary: list[str]) -> str:
    return ", ".join([repr(word) for word in vocabulary if not is_marker(word)][:3])


def _matched(lm: NgramModel, lexicon: Lexicon, unit: str | None) -> dict[int, int] | None:
    vocabulary = lm.vocabulary
    if unit is None and len(vocabulary) > _MOST_WORDS_PER_TOKEN * len(lexicon.tokens):
        return None
    by_name, *by_id = _readings(lm, lexicon)
    found = max(by_name, *by_id, key=lambda reading: _num_ordinary(vocabulary, reading))
    share = _num_ordinary(vocabulary, found) / max(sum(not is_marker(word) for word in vocabulary), 1)
    if unit is None:
        return found if share >= _LEAST_SHARE and (found is not by_name or _names_tokens(found, lexicon)) else None
    if share == 0:
        raise ValueError(f"the language model is not over these tokens: its words are such as {_examples(vocabulary)}")
    return found


def check_is_not_over_tokens(lm: NgramModel, lexicon: Lexicon) -> None:
    """A graph would take each of its tokens for a word. One that only has their ids is left to pass as words."""
    reading = None if lexicon._listed else token_words(lm, lexicon, None)
    if reading is not None and reading == _readings(lm, lexicon)[0]:
        raise ValueError(
            "the language model is over tokens, but a graph needs one over words; "
            "decode with it directly, by `fsa decode --lm` or Decoder.from_lm"
        )


def missing_score(lm: NgramModel, token_words: dict[int, int]) -> float:
    """For a token that the model lacks, where it has no <unk>: that of its rarest, after backing off."""
    unigrams = lm._unigrams().tolist()
    return min((unigrams[word] for word in token_words.values() if unigrams[word] > IMPOSSIBLE), default=0.0)


def _num_ordinary(vocabulary: list[str], reading: dict[int, int]) -> int:
    return sum(not is_marker(vocabulary[word]) for word in set(reading.values()))


def _readings(lm: NgramModel, lexicon: Lexicon) -> list[dict[int, int]]:
    """By the tokens' names, by their ids as characters, and by their ids as numbers."""
    ids, finder = lm._ids, WordFinder(lm.vocabulary)
    names = {token: str(name) for token, name in lexicon.tokens._id2sym.items() if token != lexicon.blank}

    def reading(forms: Callable[[int], list[str]]) -> dict[int, int]:
        return {token: ids[found[0]] for token in names if (found := [form for form in forms(token) if form in ids])}

    def named(token: int) -> list[str]:
        spare = [name for name in _SEPARATORS if name not in lexicon.tokens] if token == lexicon.separator else []
        return finder.matches(names[token]) + spare

    return [
        reading(named),
        reading(lambda token: [chr(token + NEMO_OFFSET)] if token + NEMO_OFFSET < 0x110000 else []),
        reading(lambda token: [str(token)]),
    ]


def _names_tokens(reading: dict[int, int], lexicon: Lexicon) -> bool:
    """A model of single letters is over words, as for Chinese, unless it has the marks that show where words part."""
    if lexicon._listed and not lexicon._writes_words:
        return 2 * len(reading) > len(lexicon._alphabet.letters)
    marks = _PIECE_MARKS if lexicon._alphabet.has_pieces else ()
    return lexicon.separator in reading or any(str(lexicon.tokens[token]).startswith(marks) for token in reading)
