"""Token n-gram models for LF-MMI. They are deterministic and have no epsilons, so a sentence has one path."""

import math
import operator
from collections import defaultdict

import torch

from fsa.algorithms.arc_sort import arc_sort
from fsa.algorithms.connect import connect
from fsa.core.columns import from_columns
from fsa.core.fsa import Fsa
from fsa.core.symbols import SymbolTable
from fsa.graphs.grammar import grammar_fsa
from fsa.graphs.lexicon import Lexicon
from fsa.graphs.tokens import Alphabet
from fsa.graphs.topology import Topology
from fsa.graphs.transcripts import Spellings, Transcripts, spelled
from fsa.io.arpa import NgramModel
from ragged.indexes import check_size, count_up
from ragged.launch import eager

History = tuple[int, ...]


@eager
def estimate_token_lm(
    transcripts: Transcripts, topology: Topology, *, order: int = 2, lexicon: Lexicon | None = None
) -> Fsa:
    """The maximum-likelihood n-gram model of the tokens of some transcripts, as an acceptor.

    Alternative spellings share their place's count by their probabilities. There is no smoothing, which keeps
    the denominator small: a transcript with an n-gram that is not among these has no path.
    """
    if operator.index(order) < 1:
        raise ValueError(f"order must be 1 or more, not {order}")
    counts: dict[History, dict[int, float]] = defaultdict(lambda: defaultdict(float))
    for i, places in enumerate(spelled(transcripts, topology, lexicon)):
        shares: dict[History, float] = {(): 1.0}
        places.append({(-1,): 0.0})
        for spellings in places:
            if spellings is None:
                raise ValueError(f"transcripts[{i}] has a wildcard, whose tokens cannot be counted")
            shares = _count(counts, shares, spellings, order)
    if not counts:
        raise ValueError("transcripts is empty")
    states = {history: state for state, history in enumerate(counts)}  # The empty history is first.
    arcs, scores = [], []
    for history, following in counts.items():
        total = sum(following.values())
        for token, count in following.items():
            arcs.append((states[history], len(states) if token < 0 else states[_after(history, token, order)], token))
            scores.append(math.log(count) - math.log(total))
    columns = torch.tensor(arcs, dtype=torch.int32, device="cpu").t()
    per_arc = torch.tensor(scores, dtype=torch.float32, device="cpu")
    return arc_sort(from_columns(len(states) + 1, columns[0], columns[1], columns[2], {"scores": per_arc}))


def _after(history: History, token: int, order: int) -> History:
    """A history shorter than the order allows is one that began with the sentence."""
    return (*history, token)[len(history) == order - 1 :]


def _count(
    counts: dict[History, dict[int, float]], shares: dict[History, float], spellings: Spellings, order: int
) -> dict[History, float]:
    """Count one place of a transcript, given how likely each history is before it; returns the same after it."""
    after: dict[History, float] = defaultdict(float)
    total = sum(map(math.exp, spellings.values()))
    for tokens, score in spellings.items():
        for history, share in shares.items():
            if (count := share * math.exp(score) / total) == 0:  # It underflowed, and would have no log.
                continue
            for token in tokens:
                counts[history][token] += count
                history = _after(history, token, order)
            after[history] += count
    return after


@eager
def token_lm(lm: NgramModel, tokens: SymbolTable, *, blank: int | str | None = None) -> Fsa:
    """A back-off model whose words are tokens, as an acceptor that gives each sentence its true probability.

    Backing off is worked out ahead, so every history has an arc for every token of the model. The `blank` is
    found as by `Lexicon`. Label 0 is epsilon, so if the blank is not token 0, the two trade ids.
    """
    if not isinstance(lm, NgramModel) or not isinstance(tokens, SymbolTable):
        raise TypeError(f"token_lm takes an NgramModel and a SymbolTable, not {type(lm)} and {type(tokens)}")
    if blank := Alphabet(tokens, blank, None).blank:
        tokens = SymbolTable({{0: blank, blank: 0}.get(i, i): name for i, name in tokens._id2sym.items()})
    grammar = grammar_fsa(lm, tokens)
    labels, columns = grammar.labels.unique(return_inverse=True)
    if not (labels > 0).any():
        raise ValueError("no word of lm is among the tokens")
    structure = grammar._structure
    num_histories, sources, dests = structure.num_states - 1, structure.sources(), structure.dests
    check_size(num_histories * len(labels), "arcs")
    # [history][label] with -1 where the model has no such n-gram.
    table = dests.new_full((num_histories, len(labels)), -1).index_put_((sources, columns), dests)
    scores = grammar.scores.new_zeros(table.shape).index_put_((sources, columns), grammar.scores)
    is_backoff = grammar.labels == 0
    longer, shorter, paid = sources[is_backoff], dests[is_backoff], grammar.scores[is_backoff, None]
    for _ in range(lm.order - 1):  # Each round completes the histories of one more token.
        is_known = table[longer] >= 0
        scores[longer] = scores[longer].where(is_known, paid + scores[shorter])
        table[longer] = table[longer].where(is_known, table[shorter])
    kept = (table >= 0) & (labels != 0)
    sources = count_up(num_histories, table.device)[:, None].expand_as(table)[kept]
    acceptor = from_columns(
        num_histories + 1, sources, table[kept], labels.expand_as(table)[kept], {"scores": scores[kept]}
    )
    acceptor.labels_sym = tokens
    return arc_sort(connect(acceptor))
