"""What a compiled graph and a lexicon's tree have in common: which words they hold, and how others are spelled."""

import warnings
from collections.abc import Sequence
from itertools import compress

import numpy as np

from fsa.core.files import FilePath
from fsa.core.symbols import SymbolTable
from fsa.words.case import usual_case
from fsa.words.lexicon import Lexicon, is_marker
from fsa.words.token_texts import WORD_PIECE_MARK
from fsa.words.tokens import Tokens, read_tokens
from fsa.words.vocabulary import Vocabulary
from ragged import _native

NEVER_WORDS = ("<s>", "</s>", "<eps>")


def given_lexicon(tokens: Tokens | None, lexicon: Lexicon | FilePath | None, blank: int | str | None) -> Lexicon:
    if tokens is None:
        if not isinstance(lexicon, Lexicon):
            raise TypeError("decoding needs the network's tokens, or a Lexicon")
        tokens = lexicon.tokens
    if lexicon is None:
        return Lexicon((), tokens, blank=blank)
    if not isinstance(lexicon, Lexicon):
        return Lexicon.from_file(lexicon, tokens, blank=blank)
    if lexicon.tokens != (tokens := read_tokens(tokens)):
        raise ValueError("the lexicon was made with other tokens")
    if blank is not None and Lexicon((), tokens, blank=blank).blank != lexicon.blank:
        raise ValueError(f"blank is {blank!r}, but the lexicon was made with token {lexicon.blank} as the blank")
    return lexicon


def candidate_words(
    vocabulary: list[str], lexicon: Lexicon, classes: Sequence[str] = ()
) -> tuple[np.ndarray, list[str]]:
    """A model's words and their ids. Its <unk> is a word only where a lexicon lists it, as Kaldi's do for noise."""
    bracketed = [word for word in vocabulary if word[:1] in "<["]
    marks = {word for word in bracketed if word in NEVER_WORDS or (is_marker(word) and word not in lexicon._listed)}
    marks.update(classes)
    is_word = [word not in marks for word in vocabulary]
    return np.flatnonzero(is_word).astype(np.int32), list(compress(vocabulary, is_word))


def check_spelled(words: list[str], spelled: Sequence[int] | np.ndarray, lexicon: Lexicon) -> None:
    """Warn of the words whose positions are not among those `spelled`, or raise if that is all of them."""
    is_skipped = np.ones(len(words), bool)
    is_skipped[spelled] = False
    skipped = np.flatnonzero(is_skipped)
    examples = ", ".join(repr(words[i]) for i in skipped[:3])
    if len(spelled) == 0:
        tokens = ", ".join(map(repr, list(lexicon._alphabet.letters)[:3]))
        cause = "is in the lexicon" if lexicon.words else f"can be spelled in the tokens ({tokens})"
        raise ValueError(f"no word of the language model ({examples}) {cause}, in upper or lower case")
    if len(skipped):
        message = (
            f"skipped {len(skipped)} of {len(words)} words that cannot be spelled in the tokens, such as {examples}"
        )
        warnings.warn(message, stacklevel=6)


def pauses_of(lexicon: Lexicon, is_open: bool) -> dict[int, float]:
    """The tokens that may stand between words, and their scores."""
    pauses = {lexicon.separator: 0.0} if is_open and lexicon.separator is not None else {}
    if lexicon.silence is not None:
        pauses[lexicon.silence] = -lexicon.silence_cost
    return pauses


def speller_of(lexicon: Lexicon, is_open: bool, num_words: int, costs: tuple[float, float]) -> _native.Speller:
    """With no words, every sequence of tokens has a path."""
    alphabet, is_greedy = lexicon._alphabet, num_words == 0
    texts = alphabet.texts if is_open else {}
    if 10 * sum(text.endswith(("@@", "</w>")) for text in texts.values()) > len(texts):
        raise ValueError("the tokens mark the ends of words, with @@ or </w>, so they need a lexicon")
    first = later = list(texts)
    # Among the words of a model, the Latin letters of a Chinese network must be free to begin one.
    marks_starts = alphabet.has_pieces or alphabet.are_phones or (is_greedy and bool(alphabet.standalone))
    if marks_starts:
        starts = {token for token, text in texts.items() if text[0] == WORD_PIECE_MARK} | alphabet.standalone
        first, later = [token for token in texts if token in starts], [token for token in texts if token not in starts]
    if is_open and not first:
        raise ValueError("no token can begin a word: all are special, such as <unk>")
    ignored = alphabet.specials if is_greedy else []
    may_be_alone = is_greedy or alphabet.standalone  # A mark may also come before a token that needs none.
    bare_mark = _native.NO_TOKEN if may_be_alone else alphabet.letters.get(WORD_PIECE_MARK, _native.NO_TOKEN)
    may_start_within_word = marks_starts and (is_greedy or alphabet.is_byte_level)
    return _native.Speller(
        first,
        later,
        ignored,
        bare_mark,
        marks_starts,
        may_start_within_word,
        num_words + 2,
        -costs[0],
        -costs[1],
    )


def vocabulary_of(lexicon: Lexicon, words: list[str], is_open: bool, costs: tuple[float, float]) -> Vocabulary:
    silent = {lexicon.separator, lexicon.silence, *([] if words else lexicon._alphabet.specials)}
    tokens = lexicon.tokens
    if lexicon.blank not in tokens:  # Some networks put the blank after the tokens, and list it nowhere.
        tokens = SymbolTable({**tokens._id2sym, lexicon.blank: f"<blk:{lexicon.blank}>"})
    vocabulary = Vocabulary(
        SymbolTable(),
        tokens,
        lexicon.blank,
        sorted(token for token in silent if token is not None),
        unknown_costs=costs,
        case=usual_case(words),
        guesses_blank=lexicon._alphabet.guesses_blank,
    )
    return vocabulary.numbering(words, is_open)
