"""A back-off language model as an automaton."""

import warnings
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor

from fsa.algorithms.arc_sort import arc_sort
from fsa.core.columns import from_columns
from fsa.core.files import FilePath, compressed_write
from fsa.core.fsa import Fsa
from fsa.core.progress import fraction_bar
from fsa.core.symbols import SymbolTable
from fsa.io.openfst import write_openfst
from fsa.words.ngrams import SENTENCE_END, SENTENCE_START, NgramModel
from fsa.words.ngrams.model import UNKNOWN
from ragged import _native
from ragged.arguments import checked_count
from ragged.indexes import MAX_ELEMENTS, count_up, inverse, true_positions
from ragged.launch import eager

DISAMBIGUATION_SYMBOL = "#0"

_LINES_IN_A_BLOCK = 1 << 18


class _Tree:
    """The n-grams of a model that use only wanted words, each linked to a suffix that predicts the same."""

    def __init__(self, lm: NgramModel, is_wanted: Tensor, max_order: int) -> None:
        trie = lm._trie
        self.parents, self.words, self.scores = trie.parents(), trie.words, trie.scores
        usable = is_wanted[self.words]
        usable[0] = True
        self.by_order = [self.parents.new_zeros(1)]  # [order] -> nodes
        for nodes in map(trie.nodes, range(1, min(lm.order, max_order) + 1)):
            usable[nodes] &= usable[self.parents[nodes]]
            self.by_order.append(true_positions(usable[nodes]) + nodes.start)
        longest = trie.nodes(lm.order)  # These are no history, and lead straight to a suffix.
        self.suffixes = torch.cat(
            [trie.suffixes, lm.to("cpu")._advanced(self.parents[longest], self.words[longest])[1]]
        )
        self.backoffs = torch.cat([trie.backoffs, torch.zeros_like(self.scores[longest])])

    def landings(self, is_state: Tensor) -> tuple[Tensor, Tensor]:
        """[node] its longest suffix that is a state, which may be itself, and the back-off scores on the way."""
        landings, paid = count_up(len(is_state), is_state.device), torch.zeros_like(self.scores)
        for nodes in self.by_order[1:]:
            nodes = nodes[~is_state[nodes]]
            landings[nodes] = landings[self.suffixes[nodes]]
            paid[nodes] = self.backoffs[nodes] + paid[self.suffixes[nodes]]
        return landings, paid


@eager
def grammar_fsa(lm: NgramModel, words: SymbolTable, backoff_label: int = 0) -> Fsa:
    """An arc-sorted acceptor with a state for each history, over the words of `lm` that are in `words`.

    Backing off is an arc labelled `backoff_label`. As is usual, it may be taken even where the
    longer n-gram exists, so a sentence's best path can score above its true probability.
    """
    if not 0 <= backoff_label <= MAX_ELEMENTS:
        raise ValueError(f"backoff_label must be a label, 0 or more, not {backoff_label}")
    return _grammar(lm, words, backoff_label, lm.order, lambda _: None)


def _grammar(
    lm: NgramModel, words: SymbolTable, backoff_label: int, max_order: int, advance: Callable[[float], object]
) -> Fsa:
    ends_anywhere = SENTENCE_END not in lm.vocabulary
    special = {SENTENCE_START: 0, SENTENCE_END: -1}
    ids = [special[word] if word in special else words._sym2id.get(word, 0) for word in lm.vocabulary]
    label_of = torch.tensor(ids, dtype=torch.int32, device="cpu")
    is_start = torch.tensor([word == SENTENCE_START for word in lm.vocabulary], device="cpu")
    tree = _Tree(lm, (label_of != 0) | is_start, max_order)
    advance(0.4)

    ngrams, unigrams = torch.cat(tree.by_order[1:]), tree.by_order[1]
    start = torch.cat([unigrams[is_start[tree.words[unigrams]]], tree.by_order[0]])[:1]
    is_state = torch.zeros(len(tree.parents), dtype=torch.bool, device="cpu")
    is_state[tree.parents[ngrams]] = True
    is_state[start] = True
    if ends_anywhere:  # A back-off weight cannot be paid ahead, since no word may follow.
        is_state[ngrams[tree.backoffs[ngrams] != 0]] = True
    histories = true_positions(is_state)
    state_of = inverse(torch.cat([start, histories[histories != start]]), len(is_state))
    final_state = len(histories)
    landings, paid = tree.landings(is_state)
    advance(0.2)

    ngrams, histories = ngrams[label_of[tree.words[ngrams]] != 0], histories[1:]
    labels, shorter = label_of[tree.words[ngrams]], tree.suffixes[histories]
    ends = labels == -1
    free_ends = count_up(final_state if ends_anywhere else 0, labels.device)
    dests = [state_of[landings[ngrams]].masked_fill_(ends, final_state), state_of[landings[shorter]]]
    scores = [tree.scores[ngrams] + paid[ngrams].masked_fill_(ends, 0), tree.backoffs[histories] + paid[shorter]]
    grammar = from_columns(
        final_state + 1,
        sources=torch.cat([state_of[tree.parents[ngrams]], state_of[histories], free_ends]),
        dests=torch.cat([*dests, torch.full_like(free_ends, final_state)]),
        labels=torch.cat([labels, torch.full_like(histories, backoff_label), torch.full_like(free_ends, -1)]),
        per_arc={"scores": torch.cat([*scores, paid.new_zeros(len(free_ends))])},
    )
    advance(0.3)
    grammar.labels_sym = words
    return arc_sort(grammar)


@eager
def save_grammar(
    lm: NgramModel,
    path: FilePath,
    words: SymbolTable,
    *,
    disambig_symbol: str = DISAMBIGUATION_SYMBOL,
    max_order: int | None = None,
    progress: bool = False,
) -> None:
    """Write `lm` to `path` as the G of Kaldi's and icefall's recipes: OpenFst text, or binary if the name ends in .fst.

    It is the `grammar_fsa` over the ids in `words`, as a transducer whose back-off arcs read `disambig_symbol` and
    write nothing. Words that the table lacks are left out, with a warning. N-grams longer than `max_order` are left out
    too; as in kaldilm, and unlike in `prune_lm`, the longest that stay still pay their back-off weights. With
    `progress`, a slow write shows a bar on stderr.
    """
    max_order = lm.order if max_order is None else checked_count(max_order, "max_order")
    if disambig_symbol not in words:
        raise ValueError(f"the words lack {disambig_symbol!r}, the disambiguation symbol for backing off")
    if disambig_symbol in lm._ids:
        raise ValueError(f"the disambiguation symbol {disambig_symbol!r} is a word of the model")
    _check_shared_words(lm, words)
    backoff_label = words[disambig_symbol]
    with fraction_bar("writing", progress) as bar:
        grammar = _grammar(lm, words, backoff_label, max_order, lambda share: bar.update(0.7 * share))
        bar.update(0.07)
        del grammar.labels_sym
        grammar.aux_labels = grammar.labels.masked_fill(grammar.labels == backoff_label, 0)
        if Path(path).suffix.lower() == ".fst":
            write_openfst(grammar, path)
            return
        dests = grammar._structure.dests.masked_fill(grammar.labels == -1, -1)
        columns = grammar._structure.sources(), dests, grammar.labels, grammar.aux_labels, grammar.scores
        with compressed_write(path) as file:
            for *fields, scores in zip(*(column.split(_LINES_IN_A_BLOCK) for column in columns)):
                file.write(_native.transducer_lines(torch.stack(fields, 1).numpy(), (-scores).numpy()))
                bar.update(0.3 * len(scores) / grammar.num_arcs)


def _check_shared_words(lm: NgramModel, words: SymbolTable) -> None:
    wanted = [word for word in lm.vocabulary if word not in (SENTENCE_START, SENTENCE_END)]
    if missing := [word for word in wanted if not words._sym2id.get(word)]:
        examples = ", ".join(map(repr, missing[:3]))
        if all(word.lower() == UNKNOWN for word in set(wanted).difference(missing)):
            raise ValueError(f"the words include none of the model's, such as {examples}")
        warnings.warn(f"left out {len(missing)} of the model's {len(wanted)} words, such as {examples}", stacklevel=1)
