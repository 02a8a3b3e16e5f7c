"""The decoding graph: CTC topology (H), lexicon (L) and grammar (G), composed."""

import warnings
from collections.abc import Callable

from fsa.algorithms.arc_sort import arc_sort
from fsa.algorithms.connect import connect
from fsa.algorithms.determinize import determinize
from fsa.algorithms.intersect import compose
from fsa.algorithms.remove_epsilon import remove_epsilon
from fsa.core.files import FilePath
from fsa.core.fsa import Fsa
from fsa.core.progress import progress_bar
from fsa.core.symbols import SymbolTable
from fsa.graphs.ctc import ctc_topo
from fsa.graphs.grammar import SENTENCE_END, SENTENCE_START, grammar_fsa
from fsa.graphs.lexicon import Lexicon
from fsa.io.arpa import NgramModel, read_arpa
from ragged.launch import eager

_BLANKS, _PADS = {"<blk>", "<blank>"}, {"<pad>", "[pad]"}


@eager
def compile_hlg(
    tokens: SymbolTable | FilePath,
    lm: NgramModel | FilePath,
    lexicon: Lexicon | FilePath | None = None,
    *,
    progress: bool = False,
) -> Fsa:
    """The graph that decodes a CTC network's output into the words of a language model.

    Token 0 is the blank. Without a lexicon, words are spelled letter by letter from the tokens. Words
    that have no spelling are skipped, with one warning. The result's `labels` are tokens per frame, its
    ragged `aux_labels` are words, `labels_sym` and `aux_labels_sym` name them, and its scores are the
    model's natural logs. With `progress`, a bar on stderr shows the stages.
    """
    with progress_bar(7, disable=not progress, mininterval=0, bar_format="{desc:<18}{bar:20} {elapsed}") as bar:

        def begin(stage: str) -> None:
            bar.set_description_str(stage, refresh=False)
            bar.update()

        begin("reading")
        tokens = tokens if isinstance(tokens, SymbolTable) else SymbolTable.from_file(tokens)
        _check_blank(tokens)
        if lexicon is not None and not isinstance(lexicon, Lexicon):
            lexicon = Lexicon.from_file(lexicon, tokens)
        lm = lm if isinstance(lm, NgramModel) else read_arpa(lm)
        lexicon = lexicon or Lexicon.spell(lm.vocabulary, tokens)
        if lexicon.tokens != tokens:
            raise ValueError("the lexicon was made with other tokens")
        return _compile(lexicon, lm, _shared_words(lexicon, lm), begin)


def _check_blank(tokens: SymbolTable) -> None:
    """A blank elsewhere would decode to words that look like language, but are wrong."""
    for name in sorted(map(str, tokens._sym2id)):
        problem = f"token 0 must be the blank, but it is {tokens.eps!r}, and {name!r} has id {tokens._sym2id.get(name)}"
        if name != tokens.eps and name.lower() in _BLANKS:
            raise ValueError(problem)
        if name.lower() in _PADS and str(tokens.eps).lower() not in _BLANKS | _PADS:  # Some networks' blank, not all.
            warnings.warn(problem, stacklevel=4)


def _shared_words(lexicon: Lexicon, lm: NgramModel) -> SymbolTable:
    table, spelled = SymbolTable(), set(lexicon.words)
    wanted = [word for word in lm.vocabulary if word not in (SENTENCE_START, SENTENCE_END, table.eps)]
    skipped = [word for word in wanted if word not in spelled]
    examples = ", ".join(map(repr, skipped[:3]))
    if len(skipped) == len(wanted):
        raise ValueError(f"no word of the language model ({examples}) can be spelled in the tokens; check their case")
    if skipped:
        message = (
            f"skipped {len(skipped)} of {len(wanted)} words that cannot be spelled in the tokens, such as {examples}"
        )
        warnings.warn(message, stacklevel=4)
    for word in wanted:
        if word in spelled:
            table.add(word)
    return table


def _compile(lexicon: Lexicon, lm: NgramModel, words: SymbolTable, begin: Callable[[str], None]) -> Fsa:
    begin("building G")
    backoff_label = len(words)
    graph = grammar_fsa(lm, words, backoff_label)
    begin("composing L and G")
    graph = connect(compose(lexicon.to_fsa(words, backoff_label), graph))
    graph.aux_labels.masked_fill_((graph.aux_labels == backoff_label) | (graph.aux_labels < 0), 0)
    begin("determinizing")
    graph = determinize(graph)
    begin("removing epsilons")
    graph.labels.masked_fill_(graph.labels > max(lexicon.tokens.ids), 0)
    graph = connect(remove_epsilon(graph))
    if graph.num_arcs == 0:
        raise ValueError("the language model allows no sentence of the words that can be spelled")
    begin("adding H")
    graph = arc_sort(connect(compose(ctc_topo(int(graph.labels.max())), graph)))
    graph.labels_sym = lexicon.tokens
    return graph
