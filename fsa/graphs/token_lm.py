"""Token n-gram models for LF-MMI. They are deterministic and have no epsilons, so a sentence has one path."""

import math
import operator
from collections import defaultdict

import torch

from fsa.algorithms.arc_sort import arc_sort
from fsa.core.budget import arc_budget
from fsa.core.columns import from_columns
from fsa.core.fsa import Fsa
from fsa.graphs.token_sequences import spelled
from fsa.graphs.topology import Topology
from fsa.words.alphabet import Alphabet
from fsa.words.histories import split_by_history
from fsa.words.lexicon import Lexicon
from fsa.words.ngrams import SENTENCE_END, SENTENCE_START, NgramModel
from fsa.words.tokens import Tokens, label_names, read_tokens
from fsa.words.transcripts import Spellings, Transcripts
from ragged.launch import eager

History = tuple[int, ...]


@eager
def estimate_token_lm(
    transcripts: Transcripts, topology: Topology, *, order: int = 2, lexicon: Lexicon | None = None
) -> Fsa:
    """The maximum-likelihood n-gram model, of this `order`, of the tokens of `transcripts`, as an acceptor.

    `transcripts`, `topology` and `lexicon` are as for `numerator_graphs`. Alternative spellings share their place's
    count by their probabilities. There is no smoothing, which keeps the denominator small: a transcript with an n-gram
    that is not among these has no path.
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
def token_lm(lm: NgramModel, tokens: Tokens, *, blank: int | str | None = None) -> Fsa:
    """The back-off model `lm`, whose words are `tokens`, as an acceptor that gives each sentence its true probability.

    Backing off is worked out ahead, so every history has an arc for every token of the model. The `blank` is found as
    by `Lexicon`. Label 0 is epsilon, so if the blank is not token 0, the two trade ids.
    """
    tokens = read_tokens(tokens)
    if blank := Alphabet(tokens, blank, None).blank:
        tokens = label_names(tokens, blank)
    named = (name for name in tokens._sym2id if name in lm._ids and name not in (SENTENCE_START, SENTENCE_END))
    words = {tokens[name]: lm._ids[name] for name in named if tokens[name]}
    if not words:
        raise ValueError("no word of lm is among the tokens")
    labels = torch.tensor([*sorted(words), -1], dtype=torch.int32, device="cpu")
    any_sentence = from_columns(2, torch.zeros_like(labels), labels == -1, labels, {})
    acceptor, scores = split_by_history(any_sentence, lm, words, arc_budget(None))
    acceptor.scores = scores
    acceptor.labels_sym = tokens
    return arc_sort(acceptor)
