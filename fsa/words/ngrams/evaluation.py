"""How well a model predicts a text."""

import warnings
from dataclasses import dataclass

import torch

from fsa.core.progress import fraction_bar
from fsa.words.lexicon import Lexicon
from fsa.words.ngrams.corpus import MARKS, Text, read_corpus
from fsa.words.ngrams.model import FREE_END, SENTENCE_END, SENTENCE_START, NgramModel
from ragged import from_row_splits
from ragged.indexes import gather, true_positions
from ragged.launch import eager

_START, _END = MARKS.index(SENTENCE_START), MARKS.index(SENTENCE_END)
_SENTENCES_IN_A_BLOCK = 1 << 15


@dataclass(frozen=True)
class Perplexity:
    """What `perplexity` finds in a text of so many `sentences` and `words`, of which the model lacks `unknown_words`.

    `overall` is the perplexity of every word and of each sentence's end, and `known` leaves the unknown words out.
    `log_prob` is the whole text's, in natural logs.
    """

    overall: float
    known: float
    log_prob: float
    sentences: int
    words: int
    unknown_words: int


@eager
def perplexity(lm: NgramModel, text: Text, *, lexicon: Lexicon | None = None, progress: bool = False) -> Perplexity:
    """The Perplexity of `text` under `lm`. For a model over tokens, give the `lexicon` that spells words in them.

    `text` and `progress` are as for `train_lm`.
    """
    corpus, names = read_corpus(text, lexicon, lm._ids.__contains__, progress)
    ids, words = lm.ids(names), torch.from_numpy(corpus.take_text())
    ids.masked_fill_(ids == lm._listed_unknown, -1)
    if lm._end_word < 0:
        ids[_END] = FREE_END
    sentences, begin, totals, unknown = corpus.num_sentences, 0, torch.zeros(2, dtype=torch.float64, device="cpu"), 0
    with fraction_bar("scoring", progress) as bar:
        for ends in (true_positions(words == _END) + 1).split(_SENTENCES_IN_A_BLOCK):
            block, begin = words[begin : ends[-1]].to(lm.device), int(ends[-1])
            block = block[block != _START]
            splits = torch.cat([block.new_zeros(1), true_positions(block == _END) + 1])
            own = gather(ids, block)
            scores = lm._scores_of(from_row_splits(own, splits), bos=True).values.double()
            totals += torch.stack([scores.sum(), scores[own != -1].sum()]).cpu()
            unknown += int((own == -1).sum())
            bar.update(len(ends) / sentences)
    count = len(words) - 2 * sentences
    if 2 * unknown > count:
        message = f"the model lacks {unknown:,} of the text's {count:,} words"
        warnings.warn(f"{message}; is it in another letter case, or over tokens?", stacklevel=1)
    overall, known = (-totals / totals.new_tensor([count + sentences, count + sentences - unknown])).exp().tolist()
    return Perplexity(overall, known, totals[0].item(), sentences, count, unknown)
