"""Adding a language model over tokens to a transducer's scores.

The search's contexts are made as long as the model's histories. A context then decides the model's state, so the
search itself needs to know nothing of the model.
"""

import torch
from torch import Tensor

from fsa.core.fsa import Fsa
from fsa.core.symbols import SymbolTable
from fsa.words.lexicon import Lexicon, is_marker
from fsa.words.ngrams import NgramModel
from fsa.words.token_models import missing_score, token_words
from fsa.words.tokens import Tokens, read_tokens


class Fusion:
    """The model `lm`, on the search's device. Its tables have an entry for each token, and then one for the end."""

    def __init__(self, lm: NgramModel, tokens: Tokens | None, vocab_size: int, scale: float) -> None:
        table = SymbolTable({i: str(i) for i in range(vocab_size)}) if tokens is None else read_tokens(tokens)
        lexicon = Lexicon((), table, blank=0)
        known = {token: word for token, word in _token_words(lm, lexicon).items() if token < vocab_size}
        words = [known.get(token, lm._unknown_word) for token in range(vocab_size)] + [lm._end_word]
        is_free = [token in (0, lexicon.separator) and token not in known for token in range(vocab_size)]
        self._lm, self._scale, self.history = lm, scale, lm.order - 1
        self._words = torch.tensor(words, dtype=torch.int32, device=lm.device)
        self._is_free = torch.tensor([*is_free, lm._end_word < 0], device=lm.device)
        self._missing_score = missing_score(lm, known) if -1 in self._words[~self._is_free] else None
        self._starts = torch.stack([lm.start_state(bos=False), lm.start_state()])

    def fused(self, log_probs: Tensor, contexts: Tensor) -> Tensor:
        """`log_probs` is [context][token], and `contexts` is [context][position]."""
        states, words = self._states(contexts[:, contexts.shape[1] - self.history :]), self._words[:-1]
        scores = self._lm.next_scores(states)[:, words]
        if self._missing_score is not None:
            backoffs = self._lm._advanced(states, words.new_full(states.shape[:1], -1))[0]
            scores = scores.where(words >= 0, backoffs[:, None] + self._missing_score)
        return log_probs + self._scaled(scores.masked_fill_(self._is_free[:-1], 0))

    def finish(self, lattices: Fsa, most_frames: int) -> None:
        """Give each arc its `token_lm_scores`, and each final one the score of ending the sentence."""
        structure, labels = lattices._structure, lattices.labels.long()
        contexts = _contexts(lattices, self.history, most_frames)
        words = self._words[labels]
        scores = self._lm._advanced(self._states(contexts)[structure.sources()], words)[0]
        scores = scores.add_((words < 0) * (self._missing_score or 0)).masked_fill_(self._is_free[labels], 0)
        lattices.scores = lattices.scores + self._scaled(scores.where(labels == -1, 0))
        lattices.token_lm_scores = scores

    def _scaled(self, scores: Tensor) -> Tensor:
        return scores * self._scale if self._scale else torch.zeros_like(scores)

    def _states(self, contexts: Tensor) -> Tensor:
        """One that begins with a blank reaches back to the start of the sentence."""
        states = self._starts[(contexts[:, :1] == 0).sum(1)]
        for tokens in contexts.unbind(1):
            states = states.where(self._is_free[tokens, None], self._lm._advanced(states, self._words[tokens])[1])
        return states


def _token_words(lm: NgramModel, lexicon: Lexicon) -> dict[int, int]:
    found = token_words(lm, lexicon, "tokens") or {}
    ordinary = [word for word in lm.vocabulary if not is_marker(word)]
    if 2 * len(found) < len(ordinary):
        raise ValueError(
            f"lm must be a model over tokens, but at most {len(found)} of its {len(ordinary)} words are tokens: "
            "give their names as tokens, or give a model over words as a graph"
        )
    return found


def _contexts(lattices: Fsa, length: int, most_frames: int) -> Tensor:
    """[state][position] the last tokens before each state. All paths into a state agree, so any one serves."""
    structure, device = lattices._structure, lattices.device
    arcs, states = (torch.arange(size, device=device) for size in (lattices.num_arcs, structure.num_states))
    entering = torch.full_like(states, -1).scatter_reduce_(0, structure.batch_dests().long(), arcs, "amax")
    tokens = torch.cat([lattices.labels.long().clamp(min=0), arcs.new_zeros(1)])[entering]
    before = torch.cat([structure.sources().long(), arcs.new_zeros(1)])[entering].where(entering >= 0, states)
    latest = states.where(tokens > 0, before)  # [state] -> the last on its path that a token enters, or the start
    for _ in range((most_frames + 1).bit_length()):
        latest = latest[latest]
    contexts, states = states.new_empty(len(states), length), latest
    for position in reversed(range(length)):
        contexts[:, position], states = tokens[states], latest[before[states]]
    return contexts
