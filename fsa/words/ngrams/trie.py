"""N-grams as a ragged tensor with an axis for each order. `cuda/words/ngram_trie.h` says what the arrays hold."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, ClassVar

import torch
from torch import Tensor

from ragged import _native
from ragged.indexes import MAX_ELEMENTS, true_positions

ARRAYS = {
    "splits": torch.int32,
    "words": torch.int32,
    "scores": torch.float32,
    "backoffs": torch.float32,
    "suffixes": torch.int32,
}


def array_sizes(starts: list[int]) -> list[int]:
    nodes, histories = starts[-1], starts[-2]
    return [histories + 1, nodes, nodes, histories, histories]


def on_host(fields: dict[str, Any]) -> dict[str, Any]:
    """A model's fields, as the code in cuda/host takes them."""
    return {name: value.numpy(force=True) if isinstance(value, Tensor) else value for name, value in fields.items()}


@dataclass(frozen=True, eq=False)
class Trie:
    KIND: ClassVar[str] = "NgramTrie"
    STATE_SIZE: ClassVar[int] = 1

    splits: Tensor
    words: Tensor
    scores: Tensor
    backoffs: Tensor
    suffixes: Tensor
    starts: list[int]  # [order + 2] -> the first node of each length, from 0, and then the number of nodes

    @staticmethod
    def built(builder: _native.TrieBuilder | _native.ArpaParser) -> Trie:
        return Trie.of(builder.finish())

    @staticmethod
    def of(built: tuple[Any, ...]) -> Trie:
        *arrays, starts = built
        return Trie(**dict(zip(ARRAYS, map(torch.from_numpy, arrays))), starts=starts)

    @staticmethod
    def from_ngrams(orders: Iterable[tuple[Tensor, Tensor, Tensor]]) -> Trie:
        """From each order's words [n-gram][position], scores and back-off scores, on the CPU."""
        builder = _native.TrieBuilder()
        for order in orders:
            builder.begin_order()
            builder.add(*(each.contiguous().numpy() for each in order))
        return Trie.built(builder)

    @property
    def order(self) -> int:
        return len(self.starts) - 2

    @property
    def num_words(self) -> int:
        return self.starts[2] - 1

    @property
    def device(self) -> torch.device:
        return self.words.device

    def arrays(self) -> dict[str, Tensor]:
        return {name: getattr(self, name) for name in ARRAYS}

    def fields(self) -> dict[str, Any]:
        return {**self.arrays(), "order": self.order, "num_words": self.num_words}

    def host_fields(self) -> dict[str, Any]:
        return on_host(self.fields() | {"start_word": -1})

    def counts(self) -> list[int]:
        return [end - begin for begin, end in pairwise(self.starts[1:])]

    def truncated(self, order: int) -> Trie:
        """A view of the n-grams up to this order."""
        starts = self.starts[: order + 2]
        sized = zip(self.arrays().items(), array_sizes(starts))
        return Trie(**{name: array[:size] for (name, array), size in sized}, starts=starts)

    def to(self, device: torch.device | str) -> Trie:
        moved: dict[str, Any] = {name: array.to(device) for name, array in self.arrays().items()}
        return replace(self, **moved)

    def nodes(self, length: int) -> slice:
        return slice(self.starts[length], self.starts[length + 1])

    def parents(self) -> Tensor:
        """[node] -> the node of its words but the last, or -1."""
        lengths = torch.cat([self.splits.new_ones(1), self.splits.diff()])
        return torch.repeat_interleave(lengths) - 1

    def check_sizes(self) -> None:
        """What kernels rely on. They clamp the rest."""
        starts = self.starts
        if len(starts) < 3 or starts[:2] != [0, 1] or starts != sorted(starts) or starts[2] == 1:
            raise ValueError("the model is damaged: its counts are impossible")
        if list(map(len, self.arrays().values())) != array_sizes(starts):
            raise ValueError("the model is damaged: its arrays disagree with its counts")

    def check_contents(self) -> None:
        """For those who go through the whole model, and index by what they find."""
        if len(self.words) > MAX_ELEMENTS:
            raise ValueError(f"a model of more than {MAX_ELEMENTS} n-grams can be queried, but not listed")
        if not _native.is_sound_trie(self.host_fields(), self.starts):
            raise ValueError("the model is damaged: make its file again")


def from_prefix_tree(order: int, parents: Tensor, words: Tensor, scores: Tensor, backoffs: Tensor) -> Trie:
    """The layout of the first release: nodes in any sequence, with NaN for the score of an unlisted prefix."""
    orders, ngrams, nodes = [], words.new_zeros(1, 0), true_positions(parents < 0)
    for length in range(1, order + 1):
        rows = torch.full_like(parents, -1)
        rows[nodes] = torch.arange(len(nodes), dtype=rows.dtype, device=rows.device)
        nodes = true_positions((parents >= 0) & (rows[parents] >= 0))
        nodes = nodes[words[nodes].argsort()] if length == 1 else nodes
        ngrams = torch.cat([ngrams[rows[parents[nodes]]], words[nodes, None]], 1)
        orders.append((ngrams, scores[nodes], backoffs[nodes]))
    return Trie.from_ngrams(orders)
