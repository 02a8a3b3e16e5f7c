"""The decoding graph: what composing a CTC topology (H), a lexicon (L) and a grammar (G) would give, built directly."""

import warnings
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
from fsa.words.case import usual_case
from fsa.words.grammar import grammar_fsa
from fsa.words.lexicon import Lexicon, checked_cost, is_marker
from fsa.words.ngrams import NgramModel, read_arpa
from fsa.words.tokens import WORD_PIECE_MARK, Tokens, read_tokens
from fsa.words.vocabulary import UNKNOWN_COST, UNKNOWN_TOKEN_COST, Vocabulary
from ragged import _native
from ragged.launch import eager

_NEVER_WORDS = ("<s>", "</s>", "<eps>")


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
        given = _lexicon(read_tokens(tokens), lexicon, blank)
        if open_vocabulary and not given._writes_words:
            raise ValueError("open_vocabulary needs letters or word pieces, but the lexicon's tokens are like phones")
        if lm is None:
            spelled, is_open, costs = given, given._writes_words, (0.0, 0.0)
            words = [] if is_open else [word for word in given.words if word not in _NEVER_WORDS]
            grammar = label_loop(len(words), torch.device("cpu"))
        else:
            lm = lm if isinstance(lm, NgramModel) else read_arpa(lm)
            begin("building G")
            spelled, is_open = given if given.words else given._spelling(lm.vocabulary), open_vocabulary
            words = _shared_words(spelled, lm)
            grammar = grammar_fsa(lm, SymbolTable(dict(enumerate(words, 1))))
            del lm  # To make room for the graph.
        begin("determinizing")
        graph = _compile(grammar, words, spelled, is_open, *costs)
        return replace(graph, packed_lexicon=given._packed()).to_fsa()


def _lexicon(tokens: SymbolTable, lexicon: Lexicon | FilePath | None, blank: int | str | None) -> Lexicon:
    if lexicon is None:
        return Lexicon((), tokens, blank=blank)
    if not isinstance(lexicon, Lexicon):
        return Lexicon.from_file(lexicon, tokens, blank=blank)
    if lexicon.tokens != tokens:
        raise ValueError("the lexicon was made with other tokens")
    if blank is not None and Lexicon((), tokens, blank=blank).blank != lexicon.blank:
        raise ValueError(f"blank is {blank!r}, but the lexicon was made with token {lexicon.blank} as the blank")
    return lexicon


def _shared_words(lexicon: Lexicon, lm: NgramModel) -> list[str]:
    """The model's <unk> is a word only where a lexicon lists it, as Kaldi's do for noise."""
    wanted = [
        word for word in lm.vocabulary if word not in _NEVER_WORDS and (word in lexicon._listed or not is_marker(word))
    ]
    kept: list[str] = []
    skipped: list[str] = []
    for word in wanted:
        (kept if lexicon._look_up(word) else skipped).append(word)
    examples = ", ".join(map(repr, skipped[:3]))
    if not kept:
        tokens = ", ".join(map(repr, list(lexicon._alphabet.letters)[:3]))
        cause = "is in the lexicon" if lexicon.words else f"can be spelled in the tokens ({tokens})"
        raise ValueError(f"no word of the language model ({examples}) {cause}, in upper or lower case")
    if skipped:
        message = (
            f"skipped {len(skipped)} of {len(wanted)} words that cannot be spelled in the tokens, such as {examples}"
        )
        warnings.warn(message, stacklevel=5)
    return kept


def _compile(
    grammar: Fsa, words: list[str], lexicon: Lexicon, is_open: bool, unknown_cost: float, unknown_token_cost: float
) -> DecodingGraph:
    entries = sorted(
        (ids, i, score) for i, word in enumerate(words, 1) for ids, score in lexicon._look_up(word).items()
    )
    pauses = {lexicon.separator: 0.0} if is_open and lexicon.separator is not None else {}
    if lexicon.silence is not None:
        pauses[lexicon.silence] = -lexicon.silence_cost
    spellings = _native.Spellings(
        list(accumulate((len(ids) for ids, _, _ in entries), initial=0)),
        list(chain.from_iterable(ids for ids, _, _ in entries)),
        [word for _, word, _ in entries],
        [score for _, _, score in entries],
        _native.NO_TOKEN if lexicon.separator is None else lexicon.separator,
        list(pauses.items()),
    )
    ignored = [] if words else lexicon._alphabet.specials
    speller = _speller(lexicon, is_open, not words, len(words) + 2, -unknown_cost, -unknown_token_cost)
    has_lexicon_scores = any(pauses.values()) or any(score for _, _, score in entries)
    host_grammar, cpu = to_host(grammar._structure, grammar.labels, grammar.scores), torch.device("cpu")
    built, scores, lexicon_scores, aux_labels, unigram, spelling, start_backoff = _native.decoding_graph(
        host_grammar, spellings, speller, lexicon.blank, len(words) + 1, has_lexicon_scores
    )
    structure, labels = built_from_host(built, False, cpu)
    if labels.min() != -1:
        raise ValueError("the language model allows no sentence of the words that can be spelled")
    separators = [] if lexicon.separator is None else [lexicon.separator]
    vocabulary = Vocabulary(
        SymbolTable(),
        _with_blank(lexicon),
        lexicon.blank,
        sorted({*pauses, *ignored, *separators}),
        unknown_costs=(unknown_cost, unknown_token_cost),
        case=usual_case(words),
    )
    spelling_states = [] if separators else list(range(*spelling))
    return DecodingGraph(
        assemble(structure, labels, {"scores": torch.from_numpy(scores)}, {}),
        rows_from_host(aux_labels, cpu),
        vocabulary.numbering(words, is_open),
        lexicon_scores=torch.from_numpy(lexicon_scores) if has_lexicon_scores else None,
        word_starts=WordStarts(list(range(*unigram)), spelling_states, start_backoff, structure.num_states),
    )


def _speller(
    lexicon: Lexicon, is_open: bool, is_greedy: bool, first_piece: int, word_score: float, token_score: float
) -> _native.Speller:
    alphabet = lexicon._alphabet
    letters = alphabet.letters if is_open else {}
    first = later = list(letters.values())
    if alphabet.has_pieces:
        first = [token for name, token in letters.items() if name.startswith(WORD_PIECE_MARK)]
        later = [token for name, token in letters.items() if not name.startswith(WORD_PIECE_MARK)]
    if is_open and not first:
        raise ValueError("no token can begin a word: all are special, such as <unk>")
    ignored = alphabet.specials if is_greedy else []
    bare_mark = _native.NO_TOKEN if is_greedy else letters.get(WORD_PIECE_MARK, _native.NO_TOKEN)
    may_start_within_word = is_greedy and alphabet.has_pieces
    return _native.Speller(
        first,
        later,
        ignored,
        bare_mark,
        alphabet.has_pieces,
        may_start_within_word,
        first_piece,
        word_score,
        token_score,
    )


def _with_blank(lexicon: Lexicon) -> SymbolTable:
    """Some networks put the blank after the tokens, and list it nowhere."""
    tokens = lexicon.tokens
    return (
        tokens if lexicon.blank in tokens else SymbolTable({**tokens._id2sym, lexicon.blank: f"<blk:{lexicon.blank}>"})
    )
