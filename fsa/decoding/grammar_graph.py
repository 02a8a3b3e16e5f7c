"""Decoding with a grammar as a compiled graph."""

import copy
from dataclasses import replace

import torch

from fsa.algorithms.rewire import keep_arcs
from fsa.core.files import FilePath
from fsa.core.fsa import Fsa
from fsa.decoding.hlg import compiled
from fsa.decoding.word_parts import given_lexicon
from fsa.words.lexicon import Lexicon, Spelling
from fsa.words.tokens import Tokens
from fsa.words.word_grammars import Grammar, spoken_grammar
from ragged.launch import eager

_MOST_SPLITS = 32  # Of a word into pieces.


@eager
def compile_grammar(
    grammar: Grammar,
    tokens: Tokens | None = None,
    lexicon: Lexicon | FilePath | None = None,
    *,
    blank: int | str | None = None,
) -> Fsa:
    """A graph for `Decoder` that writes only the sentences of `grammar`, which is as for `read_grammar`.

    `tokens`, `lexicon` and `blank` are as for `Decoder.from_lm`. Punctuation is dropped, as by `align`. Sentences with
    a word that cannot be spelled are left out, with a warning.

    >>> compile_grammar(["hi", "hi hi"], ["<blk>", "|", "h", "i"]).aux_labels_sym["hi"]
    1
    """
    given = given_lexicon(tokens, lexicon, blank)._loosened()
    acceptor, words = spoken_grammar(grammar, given, may_back_off=True)
    listing = copy.copy(given)
    listing._list([(word, ids, score) for word in words for ids, score in _spellings(word, given).items()])
    graph = compiled(_with_best_ends(acceptor), words, listing, False, (0.0, 0.0), may_pause=True)
    return replace(graph, packed_lexicon=listing._packed(), is_grammar=True).to_fsa()


def _spellings(word: str, lexicon: Lexicon) -> dict[Spelling, float]:
    """With no tokenizer to say which pieces the network learned, the splits into the fewest all count."""
    spellings, alphabet = lexicon._scored_spellings(word), lexicon._alphabet
    if not alphabet.has_pieces or lexicon._tokenizer is not None or lexicon._look_up(word):
        return spellings
    texts = {"".join(map(alphabet.texts.__getitem__, ids)) for ids in spellings}
    return spellings | {ids: 0.0 for text in sorted(texts) for ids in _splits(text, alphabet.letters)}


def _splits(text: str, pieces: dict[str, int]) -> list[Spelling]:
    ways: dict[int, list[Spelling]] = {len(text): [()]}  # [characters left out at the start]
    for begin in reversed(range(len(text))):
        found = [(pieces[text[begin:at]], *ids) for at, own in ways.items() if text[begin:at] in pieces for ids in own]
        ways[begin] = sorted(found, key=len)[:_MOST_SPLITS]
    return ways[0]


def _with_best_ends(acceptor: Fsa) -> Fsa:
    """A graph has one score for ending at a state."""
    is_final, sources = acceptor.labels == -1, acceptor._structure.sources().long()
    best = acceptor.scores.new_full((acceptor._structure.num_states,), -torch.inf)
    best.scatter_reduce_(0, sources[is_final], acceptor.scores[is_final], "amax")
    return keep_arcs(acceptor, ~is_final | (acceptor.scores == best[sources]))
