"""A language model that a search composes with its graph as it goes, as cuda/words/lexicon_walk.h describes."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from fsa.search.history import Histories
from ragged.indexes import empty_ints
from ragged.launch import launch

_OWN_PLACE_FIELDS = 4  # Those of a `Place` before the model's state.
_LEAST_CLASSES, _STATES_PER_CLASS = 32, 16


class Composition(NamedTuple):
    """The searched graph is then a lexicon's tree."""

    kind: str  # The model's struct.
    model: dict[str, Any]
    state_size: int
    tree: dict[str, Any]  # The kernels' `LexiconTree`.

    @property
    def place_size(self) -> int:
        return _OWN_PLACE_FIELDS + self.state_size

    def search(self, teams: int, lanes: int, searches: dict[str, Any], device: torch.device) -> None:
        """Launch the search. A frame tries only its best classes, or flat output over many would take seconds."""
        most_classes = max(searches["beams"]["max_active"] // _STATES_PER_CLASS, _LEAST_CLASSES)
        most_classes = min(most_classes, searches["batch"]["num_classes"] + 1)
        launch(
            f"LmSearch<{self.kind}>",
            device,
            teams,
            searches=searches,
            model=self.model,
            tree=self.tree,
            places=empty_ints(lanes * searches["scratch"]["room"] * self.place_size, device),
            most_classes=most_classes,
            classes=empty_ints(lanes * most_classes, device),
        )

    def additions(self, batch: dict[str, Any], histories: Histories, first_steps: Tensor | None = None) -> Tensor:
        """The kernels' `Additions`, laid out as the pool's links: for all of them, or for those from `first_steps`."""
        additions = histories.per_link("Additions")
        launch(
            f"ScoreLinks<{self.kind}>",
            histories.device,
            histories.count,
            batch=batch,
            histories=histories.arguments(),
            model=self.model,
            tree=self.tree,
            first_steps=first_steps,
            additions=additions,
        )
        return additions
