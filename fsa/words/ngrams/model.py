"""A back-off language model, and the questions that it answers."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from itertools import accumulate, chain, repeat
from typing import Any

import torch
from torch import Tensor

from fsa.core.files import split_words
from fsa.words.case import WordFinder
from fsa.words.ngrams.hashes import Hashes
from fsa.words.ngrams.trie import Trie, from_prefix_tree, on_host
from ragged import RaggedTensor, from_row_splits
from ragged.indexes import check_range, check_same_device
from ragged.launch import eager, launch, teams_for

SENTENCE_START, SENTENCE_END, UNKNOWN = "<s>", "</s>", "<unk>"
MODEL_SCALE = 0.4  # The default weight of a model's scores, beside a network's.
IMPOSSIBLE = -98 * math.log(10)  # ARPA files write -99 for a probability of zero.

_PICKLE_VERSION = 2
FREE_END = -2  # In the place of </s>, for a model that has none.
_WORK_OF_A_QUERY = 16  # In items of flat work.

Sentences = Iterable[str | Sequence[str]]


def with_usual_marks(vocabulary: list[str]) -> list[str]:
    for mark in (SENTENCE_START, SENTENCE_END):
        if mark not in vocabulary and mark.upper() in vocabulary:
            vocabulary[vocabulary.index(mark.upper())] = mark
    return vocabulary


class NgramModel:
    """A back-off language model, from `load_lm` or `train_lm`, which also choose its `layout`. Scores are natural logs.

    `counts` has the number of unigrams, bigrams and so on. A word's id is its position in `vocabulary`. A word that
    the model lacks is scored as its `<unk>`, or if it has none, with a probability of 1e-100, as in KenLM.
    """

    def __init__(self, vocabulary: list[str] | Callable[[], list[str]], counts: list[int], layout: Trie | Hashes):
        self._vocabulary, self.counts, self._layout = vocabulary, counts, layout

    @cached_property
    def vocabulary(self) -> list[str]:
        """The words, `<s>` and `</s>` among them."""
        return self._vocabulary() if callable(self._vocabulary) else self._vocabulary

    @property
    def order(self) -> int:
        """The length of the longest n-grams."""
        return len(self.counts)

    @property
    def device(self) -> torch.device:
        """Where the model's arrays are, and so its states and scores."""
        return self._layout.device

    @eager
    def to(self, device: torch.device | str) -> NgramModel:
        """The model on `device`: a copy, unless it is there already."""
        layout = self._layout.to(device)
        return self if layout.device == self.device else NgramModel(self.vocabulary, self.counts, layout)

    @eager
    def ids(self, words: Iterable[str]) -> Tensor:
        """The int32 id of each of `words`. One that the model lacks gets -1, which `advance` takes too."""
        if isinstance(words, str):
            raise TypeError("words must be a list of words, not one string")
        words = list(words)
        if not set(map(type, words)) <= {str} and not all(isinstance(word, str) for word in words):
            raise TypeError("words must be strings")
        return torch.tensor(list(map(self._ids.get, words, repeat(-1))), dtype=torch.int32, device=self.device)

    @eager
    def score(self, sentences: Sentences, *, bos: bool = True, eos: bool = True) -> Tensor:
        """The log-probability of each of `sentences`, as float64 [sentence]. Each is a string or a list of words.

        With `bos` a sentence follows `<s>`, and with `eos` the score of `</s>` is included.
        """
        scores = self.word_scores(sentences, bos=bos, eos=eos)
        return scores.with_values(scores.values.double()).sum()

    @eager
    def word_scores(self, sentences: Sentences, *, bos: bool = True, eos: bool = True) -> RaggedTensor:
        """The terms of `score`, as float32 [sentence][word]. `sentences`, `bos` and `eos` are as there."""
        return self._scores_of(self._sentence_ids(sentences, eos), bos)

    @eager
    def start_state(self, *, bos: bool = True) -> Tensor:
        """The state after `<s>` if `bos` and else after nothing.

        A state is an int32 tensor [width], whose width depends on the model. Stack, index and compare states freely.
        """
        state = torch.zeros(self._state_size, dtype=torch.int32, device=self.device)
        if bos and self._start_word >= 0:
            state = self._advanced(state, state.new_full((1,), self._start_word), -1)[1]
        return state

    @eager
    def advance(self, states: Tensor, words: Tensor) -> tuple[Tensor, Tensor]:
        """The float32 score of each word after its state, and the state that follows.

        `states` is [..., width] and `words` has ids, [...]. They broadcast, so `states[:, None]` and `words[None]`
        score every pair. The results are [...] and [..., width].
        """
        states = self._checked(states)
        if words.dtype not in (torch.int32, torch.int64):
            raise TypeError(f"words must be int32 or int64 ids, not {words.dtype}")
        check_same_device(words=words.device, model=self.device)
        check_range(words.flatten(), self._layout.num_words, "words")
        try:
            states, pairs = torch.broadcast_tensors(states, words.int()[..., None])
        except RuntimeError:
            raise ValueError(f"states {list(states.shape)} and words {list(words.shape)} do not broadcast") from None
        return self._advanced(states.contiguous(), pairs[..., 0].contiguous(), self._listed_unknown)

    @eager
    def next_scores(self, states: Tensor) -> Tensor:
        """The score of every word after each of `states` [..., width], as float32 [..., word]."""
        states = self._checked(states)
        scores = torch.empty(*states.shape[:-1], self._layout.num_words, dtype=torch.float32, device=self.device)
        teams = min(states.numel() // self._state_size, teams_for(scores.numel(), self.device))
        self._launch("ScoreNextWords", teams, states=states.contiguous(), scores=scores)
        return scores

    def __repr__(self) -> str:
        return f"<NgramModel of order {self.order}: {self._layout.num_words} words, {sum(self.counts)} n-grams>"

    def __getstate__(self) -> dict[str, Any]:
        return {
            "version": _PICKLE_VERSION,
            "_vocabulary": self.vocabulary,
            "counts": self.counts,
            "_layout": self._layout,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_parents" in state:  # The first release.
            arrays = (state[name].cpu() for name in ("_parents", "_words", "_scores", "_backoffs"))
            state = {
                **state,
                "_vocabulary": state["vocabulary"],
                "_layout": from_prefix_tree(len(state["counts"]), *arrays),
            }
        elif state["version"] > _PICKLE_VERSION:
            raise ValueError("this NgramModel was pickled by a newer version of ragged-fsa")
        self._vocabulary, self.counts, self._layout = state["_vocabulary"], state["counts"], state["_layout"]

    # For kernels, which are templates over `_kind` with a field that takes `_fields`.

    @property
    def _kind(self) -> str:
        return self._layout.KIND

    @property
    def _state_size(self) -> int:
        return self._layout.STATE_SIZE

    @cached_property
    def _fields(self) -> dict[str, Any]:
        return {**self._layout.fields(), "start_word": self._start_word}

    @cached_property
    def _host_fields(self) -> dict[str, Any]:
        return on_host(self._fields)

    @cached_property
    def _start_word(self) -> int:
        return self._first_of(SENTENCE_START)

    @cached_property
    def _end_word(self) -> int:
        return self._first_of(SENTENCE_END)

    @cached_property
    def _listed_unknown(self) -> int:
        return self._first_of(UNKNOWN, UNKNOWN.upper())

    @cached_property
    def _unknown_word(self) -> int:
        """<unk>, if it has a probability."""
        word = self._listed_unknown
        return word if word >= 0 and self._unigrams()[word] > IMPOSSIBLE else -1

    def _first_of(self, *words: str) -> int:
        return next((self.vocabulary.index(word) for word in words if word in self.vocabulary), -1)

    @cached_property
    def _ids(self) -> dict[str, int]:
        return {word: i for i, word in enumerate(self.vocabulary)}

    @cached_property
    def _finder(self) -> WordFinder:
        return WordFinder(self.vocabulary)

    def _unigrams(self) -> Tensor:
        return self.next_scores(self.start_state(bos=False))

    @cached_property
    def _trie(self) -> Trie:
        """The n-grams on the CPU, checked, for those who list them."""
        if not isinstance(self._layout, Trie):
            raise ValueError(
                "a KenLM probing file holds only hashes of its n-grams, so it can score and decode but cannot be "
                "listed; use the ARPA file that it was made from, or a KenLM trie"
            )
        trie = self._layout.to("cpu")
        trie.check_contents()
        return trie

    def _launch(self, kernel: str, teams: int, **arguments: Any) -> None:
        launch(f"{kernel}<{self._kind}>", self.device, teams, model=self._fields, **arguments)

    def _checked(self, states: Tensor) -> Tensor:
        if states.dtype not in (torch.int32, torch.int64) or states.shape[-1:] != (self._state_size,):
            raise ValueError(
                f"states must come from this model's start_state or advance, as int32 [..., {self._state_size}]; "
                f"got {states.dtype} {list(states.shape)}"
            )
        check_same_device(states=states.device, model=self.device)
        if isinstance(self._layout, Trie):
            check_range(states.flatten(), len(self._layout.backoffs), "states", lowest=0)
        return states.int()

    def _advanced(self, states: Tensor, words: Tensor, unknown_word: int = -1) -> tuple[Tensor, Tensor]:
        scores, after = torch.empty_like(words, dtype=torch.float32), torch.empty_like(states)
        teams = teams_for(_WORK_OF_A_QUERY * words.numel(), self.device)
        arguments = {"states": states, "words": words, "scores": scores, "next_states": after}
        self._launch("AdvanceStates", teams, unknown_word=unknown_word, **arguments)
        return scores, after

    def _sentence_ids(self, sentences: Sentences, eos: bool) -> RaggedTensor:
        end, is_word = [SENTENCE_END] if eos else [], self._ids.__contains__
        try:
            rows = [[*(split_words(each, is_word) if isinstance(each, str) else each), *end] for each in sentences]
            ids = self.ids(chain.from_iterable(rows))
        except TypeError:
            raise TypeError("sentences must be strings, or lists of strings") from None
        splits = torch.tensor(list(accumulate(map(len, rows), initial=0)), device=self.device)
        if eos and self._end_word < 0:
            ids[splits[1:] - 1] = FREE_END
        return from_row_splits(ids, splits)

    def _scores_of(self, ids: RaggedTensor, bos: bool) -> RaggedTensor:
        scores = torch.empty_like(ids.values, dtype=torch.float32)
        teams = min(len(ids), teams_for(_WORK_OF_A_QUERY * len(scores), self.device))
        arguments = {"splits": ids.row_splits(1), "words": ids.values, "scores": scores}
        self._launch("ScoreSentences", teams, unknown_word=self._listed_unknown, begins=bos, **arguments)
        return ids.with_values(scores.masked_fill_(ids.values == FREE_END, 0))
