"""N-grams in the hash tables of a KenLM probing file. `cuda/words/ngram_hashes.h` says what the arrays hold."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import torch
from torch import Tensor

MAX_ORDER = 6


@dataclass(frozen=True, eq=False)
class Hashes:
    KIND: ClassVar[str] = "NgramHashes"
    STATE_SIZE: ClassVar[int] = 2 * MAX_ORDER - 1

    cells: Tensor
    tables: Tensor
    num_words: int
    num_weights: int
    max_probes: int

    @property
    def device(self) -> torch.device:
        return self.cells.device

    def fields(self) -> dict[str, Any]:
        return {**vars(self), "order": len(self.tables) + 1}

    def to(self, device: torch.device | str) -> Hashes:
        return replace(self, cells=self.cells.to(device), tables=self.tables.to(device))
