"""A back-off language model as an automaton."""

import torch
from torch import Tensor

from fsa.algorithms.arc_sort import arc_sort
from fsa.core.columns import from_columns
from fsa.core.fsa import Fsa
from fsa.core.symbols import SymbolTable
from fsa.words.ngrams import SENTENCE_END, SENTENCE_START, NgramModel
from ragged.indexes import MAX_ELEMENTS, count_up, inverse, true_positions
from ragged.launch import eager


class _Tree:
    """The n-grams of a model that use only wanted words, each linked to its longest suffix among them."""

    def __init__(self, lm: NgramModel, is_wanted: Tensor) -> None:
        self.parents, self.words = lm._parents, lm._words
        self.scores, self.backoffs = lm._scores.clone(), lm._backoffs.clone()
        self.by_order = [true_positions(self.parents < 0)]  # [order] -> nodes
        usable = is_wanted[self.words] & (self.parents >= 0)
        for _ in range(lm.order):
            is_parent = torch.zeros_like(usable)
            is_parent[self.by_order[-1]] = True
            self.by_order.append(true_positions(usable & is_parent[self.parents]))
        self.backoffs[self.by_order[-1]] = 0  # The longest n-grams are never a history.
        self.suffixes = torch.zeros_like(self.parents)
        self._stride = len(lm.vocabulary)
        self._nodes = torch.cat(self.by_order[1:-1] or self.by_order[1:])  # Those that can be a suffix.
        self._keys, order = self._key(self.parents[self._nodes], self.words[self._nodes]).sort()
        self._nodes = self._nodes[order]
        for nodes in self.by_order[2:]:
            self._link(nodes)

    def _key(self, histories: Tensor, words: Tensor) -> Tensor:
        return histories.long() * self._stride + words

    def _link(self, nodes: Tensor) -> None:
        """Back off from each node's history until its word is found, which also scores an unlisted prefix."""
        histories = self.parents[nodes]
        paid = torch.zeros(len(nodes), dtype=torch.float32, device=nodes.device)
        while len(nodes):
            paid = paid + self.backoffs[histories]
            histories = self.suffixes[histories]
            keys = self._key(histories, self.words[nodes])
            positions = torch.searchsorted(self._keys, keys).clamp_(max=len(self._keys) - 1)
            found = self._keys[positions] == keys  # Always, by the time the history is empty.
            done, suffixes = nodes[found], self._nodes[positions[found]]
            self.suffixes[done] = suffixes
            self.scores[done] = self.scores[done].where(~self.scores[done].isnan(), paid[found] + self.scores[suffixes])
            nodes, histories, paid = nodes[~found], histories[~found], paid[~found]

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
    ends_anywhere = SENTENCE_END not in lm.vocabulary
    special = {SENTENCE_START: 0, SENTENCE_END: -1}
    ids = [special[word] if word in special else words._sym2id.get(word, 0) for word in lm.vocabulary]
    label_of = torch.tensor(ids, dtype=torch.int32, device="cpu")
    is_start = torch.tensor([word == SENTENCE_START for word in lm.vocabulary], device="cpu")
    tree = _Tree(lm, (label_of != 0) | is_start)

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
    grammar.labels_sym = words
    return arc_sort(grammar)
