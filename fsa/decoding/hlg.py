"""The decoding graph: what composing a CTC topology (H), a lexicon (L) and a grammar (G) would give, built directly."""

from dataclasses import replace
from itertools import accumulate, chain

import torch

from fsa.algorithms.host import built_from_host, rows_from_host, to_host
from fsa.core.columns import label_loop
from fsa.core.files import FilePath
from fsa.core.fsa import Fsa, assemble
from fsa.core.progress import progress_bar
from fsa.core.symbols import SymbolTable
from fsa.decoding.graph import DecodingGraph, WordStarts
from fsa.decoding.word_parts import (
    NEVER_WORDS,
    candidate_words,
    check_spelled,
    given_lexicon,
    pauses_of,
    speller_of,
    vocabulary_of,
)
from fsa.words.grammar import grammar_fsa
from fsa.words.lexicon import Lexicon, checked_cost
from fsa.words.ngrams import NgramModel, load_lm
from fsa.words.token_models import check_is_not_over_tokens
from fsa.words.tokens import Tokens
from fsa.words.vocabulary import UNKNOWN_COST, UNKNOWN_TOKEN_COST
from ragged import _native
from ragged.launch import eager


@eager
def compile_hlg(
    tokens: Tokens,
    lm: NgramModel | FilePath | None = None,
    lexicon: Lexicon | FilePath | None = None,
    *,
    blank: int | str | None = None,
    open_vocabulary: bool = False,
    unknown_cost: float = UNKNOWN_COST,
    unknown_token_cost: float = UNKNOWN_TOKEN_COST,
    progress: bool = False,
) -> Fsa:
    """The graph that `Decoder` searches: it reads a CTC network's frames, and writes the words of a language model.

    `tokens` names the network's classes, as for `read_tokens`. `lm` is an n-gram model or its file, and `lexicon` a
    Lexicon or its file. Without a lexicon, words are spelled letter by letter; those that cannot be are skipped, with
    one warning. `blank` is as for `Lexicon`. With `open_vocabulary`, any other word can be spelled too, for a cost of
    `unknown_cost`, plus `unknown_token_cost` for each token. With no `lm`, every word is spelled at no cost, so that
    the best path is greedy decoding; if the tokens are phones, the lexicon's words are equally likely instead. With
    `progress`, a bar on stderr shows the stages.

    The result's `labels` are tokens per frame, its ragged `aux_labels` are words, `labels_sym` and `aux_labels_sym`
    name them, and its scores are natural logs; docs/graphs.md lists the other attributes.

    >>> graph = compile_hlg(["<blk>", "|", "h", "i"])
    >>> graph.labels_sym["h"]
    2
    """
    costs = checked_cost(unknown_cost, "unknown_cost"), checked_cost(unknown_token_cost, "unknown_token_cost")
    with progress_bar(4, disable=not progress, mininterval=0, bar_format="{desc:<18}{bar:20} {elapsed}") as bar:

        def begin(stage: str) -> None:
            bar.set_description_str(stage, refresh=False)
            bar.update()

        begin("reading")
        strict = given_lexicon(tokens, lexicon, blank)
        given = strict._loosened()
        if open_vocabulary and not given._writes_words:
            raise ValueError("open_vocabulary needs letters or word pieces, but the lexicon's tokens are like phones")
        if lm is None:
            spelled, is_open, costs = given, given._writes_words, (0.0, 0.0)
            words = [] if is_open else [word for word in given.words if word not in NEVER_WORDS]
            grammar = label_loop(len(words), torch.device("cpu"))
        else:
            lm = lm if isinstance(lm, NgramModel) else load_lm(lm)
            check_is_not_over_tokens(lm, strict)
            begin("building G")
            spelled, is_open = given if given.words else given._spelling(lm.vocabulary), open_vocabulary
            words = _shared_words(spelled, lm)
            grammar = grammar_fsa(lm, SymbolTable(dict(enumerate(words, 1))))
            del lm  # To make room for the graph.
        begin("determinizing")
        graph = compiled(grammar, words, spelled, is_open, costs)
        return replace(graph, packed_lexicon=given._packed()).to_fsa()


def _shared_words(lexicon: Lexicon, lm: NgramModel) -> list[str]:
    _, wanted = candidate_words(lm.vocabulary, lexicon)
    kept = [i for i, word in enumerate(wanted) if lexicon._look_up(word)]
    check_spelled(wanted, kept, lexicon)
    return [wanted[i] for i in kept]


def compiled(
    grammar: Fsa, words: list[str], lexicon: Lexicon, is_open: bool, costs: tuple[float, float], may_pause: bool = False
) -> DecodingGraph:
    """Label 0 of `grammar` backs off. If it `may_pause`, even a closed vocabulary allows spare separators."""
    entries = sorted(
        (ids, i, score) for i, word in enumerate(words, 1) for ids, score in lexicon._look_up(word).items()
    )
    pauses = pauses_of(lexicon, is_open or may_pause)
    spellings = _native.Spellings(
        list(accumulate((len(ids) for ids, _, _ in entries), initial=0)),
        list(chain.from_iterable(ids for ids, _, _ in entries)),
        [word for _, word, _ in entries],
        [score for _, _, score in entries],
        _native.NO_TOKEN if lexicon.separator is None else lexicon.separator,
        list(pauses.items()),
    )
    speller = speller_of(lexicon, is_open, len(words), costs)
    has_lexicon_scores = any(pauses.values()) or any(score for _, _, score in entries)
    host_grammar, cpu = to_host(grammar._structure, grammar.labels, grammar.scores), torch.device("cpu")
    built, scores, lexicon_scores, aux_labels, unigram, spelling, start_backoff = _native.decoding_graph(
        host_grammar, spellings, speller, lexicon.blank, len(words) + 1, has_lexicon_scores
    )
    structure, labels = built_from_host(built, False, cpu)
    if labels.min() != -1:
        raise ValueError("the language model allows no sentence of the words that can be spelled")
    spelling_states = list(range(*spelling)) if lexicon.separator is None else []
    return DecodingGraph(
        assemble(structure, labels, {"scores": torch.from_numpy(scores)}, {}),
        rows_from_host(aux_labels, cpu),
        vocabulary_of(lexicon, words, is_open, costs),
        lexicon_scores=torch.from_numpy(lexicon_scores) if has_lexicon_scores else None,
        word_starts=WordStarts(list(range(*unigram)), spelling_states, start_backoff, structure.num_states),
    )
