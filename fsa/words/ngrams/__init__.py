"""Back-off n-gram language models: their layouts, their files, and how they are estimated."""

from fsa.words.ngrams.arpa import read_arpa
from fsa.words.ngrams.evaluation import Perplexity, perplexity
from fsa.words.ngrams.files import load_lm, save_lm
from fsa.words.ngrams.model import SENTENCE_END, SENTENCE_START, NgramModel
from fsa.words.ngrams.training import prune_lm, train_lm

__all__ = [
    "SENTENCE_END",
    "SENTENCE_START",
    "NgramModel",
    "Perplexity",
    "load_lm",
    "perplexity",
    "prune_lm",
    "read_arpa",
    "save_lm",
    "train_lm",
]
