"""Estimating a model from text, and making one smaller."""

import math
import warnings
from collections.abc import Sequence

from fsa.core.progress import fraction_bar
from fsa.words.lexicon import Lexicon
from fsa.words.ngrams.corpus import MARKS, Text, read_corpus
from fsa.words.ngrams.model import NgramModel
from fsa.words.ngrams.trie import Trie
from ragged import _native
from ragged.arguments import checked_count
from ragged.indexes import MAX_ELEMENTS
from ragged.launch import eager


@eager
def train_lm(
    text: Text, order: int, *, prune: Sequence[int] = (), lexicon: Lexicon | None = None, progress: bool = False
) -> NgramModel:
    """An interpolated, modified Kneser-Ney model of this `order`, as KenLM's `lmplz` estimates it.

    `text` is a file with a sentence to a line, plain or compressed, or a list of sentences. `prune` has a count for
    each order, and its last serves for the rest: an n-gram that occurs no more often is dropped, so `[0, 0, 1]` drops
    the trigrams and longer that occur once. With a `lexicon`, the model is over the tokens that spell the words.
    With `progress`, slow stages show a bar on stderr.

    >>> lm = train_lm(["the cat sat", "the dog sat", "the cat ran"], 2)
    >>> lm.counts, bool(lm.score(["the cat sat"]) > lm.score(["sat the cat"]))
    ([8, 8], True)
    """
    thresholds = _thresholds(order, prune)
    corpus, names = read_corpus(text, lexicon, MARKS.__contains__, progress)
    with fraction_bar("counting", progress) as bar:
        arrays, kept_words, fallbacks = _native.kneser_ney(corpus, len(names), thresholds, bar.update)
    if len(kept_words) == len(MARKS) < len(names):
        raise ValueError(f"prune leaves no word: none occurs more than {thresholds[0]} times")
    # Every token follows many others, so a model over tokens always lacks rare unigrams.
    if fallbacks := [length for length in fallbacks if length > 1 or lexicon is None]:
        orders = ", ".join(map(str, fallbacks))
        warnings.warn(
            f"too few n-grams are rare to estimate the discounts of order {orders}, so they are 0.5, 1 and 1.5",
            stacklevel=1,
        )
    trie = Trie.of(arrays)
    return NgramModel([names[word] for word in kept_words], trie.counts(), trie)


def _thresholds(order: int, prune: Sequence[int]) -> list[int]:
    if not 1 <= order <= _native.MAX_NGRAM_ORDER:
        raise ValueError(f"order must be from 1 to {_native.MAX_NGRAM_ORDER}, not {order}")
    counts = [min(checked_count(count, "each count of prune", 0), MAX_ELEMENTS) for count in prune] or [0]
    if len(counts) > order or counts != sorted(counts):
        raise ValueError(f"prune takes up to {order} counts, one for each order, that never fall; got {counts}")
    return counts + counts[-1:] * (order - len(counts))


@eager
def prune_lm(
    lm: NgramModel, threshold: float = 0.0, *, max_order: int | None = None, progress: bool = False
) -> NgramModel:
    """A smaller model than `lm`, with the same words, on the same device.

    N-grams longer than `max_order` are dropped. Then so is each whose loss alone would raise the model's perplexity by
    a share under `threshold`, as with SRILM's `ngram -prune`; 1e-8 to 1e-6 is usual. Back-off weights are fitted to
    what remains. With `progress`, slow work shows a bar on stderr.
    """
    if not 0 <= threshold < math.inf:
        raise ValueError(f"threshold must be a number from 0 up, not {threshold}")
    order = lm.order if max_order is None else min(checked_count(max_order, "max_order"), lm.order)
    trie = lm._trie.truncated(order)
    if threshold:
        with fraction_bar("pruning", progress) as bar:
            fields = trie.host_fields() | {"start_word": lm._start_word}
            trie = Trie.of(_native.prune_trie(fields, trie.starts, lm._end_word, threshold, bar.update))
    return NgramModel(lm.vocabulary, trie.counts(), trie).to(lm.device)
