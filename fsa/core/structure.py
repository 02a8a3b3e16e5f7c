"""States and arcs without labels or scores."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeVar

import torch
from torch import Tensor

from ragged.indexes import first_true, gather, uploaded
from ragged.launch.streams import Kept, is_capturing
from ragged.shape import RaggedShape, shape_of

T = TypeVar("T")


class Structure:
    """What `Fsa.structure` returns: the states and arcs of an automaton or a batch, without labels or scores.

    `shape` is [state][arc], or [fsa][state][arc] if it is `batched`. `dests` is [arc] -> its destination within its
    automaton, and `arc_splits` [state + 1] -> its first arc. `num_fsas`, `num_states` and `num_arcs` count the whole
    batch.

    It never changes, so automata share it, and what is derived from it is kept. Kernels rely on it for memory safety:
    destinations are in range, and a final state has no arcs. So take one from an Fsa, and do not edit it.
    """

    def __init__(self, shape: RaggedShape, dests: Tensor) -> None:
        self.shape = shape
        self.dests = dests
        self.device = shape.device
        self.batched = shape.num_axes == 3
        self.num_fsas = shape.dim0 if self.batched else 1
        self.num_states, self.num_arcs = shape.tot_sizes()[-2:]
        self.arc_splits = shape.row_splits(-1)
        self._derived: dict[Callable[[Structure], Any], Kept[Any]] = {}

    @staticmethod
    def of(state_splits: Tensor | None, arc_splits: Tensor, dests: Tensor) -> Structure:
        """A batch from `state_splits`, `arc_splits` and `dests`, unchecked; or with None first, a single automaton."""
        layers = [arc_splits] if state_splits is None else [state_splits, arc_splits]
        return Structure(shape_of(layers, len(dests)), dests)

    def like(self, state_splits: Tensor, arc_splits: Tensor, dests: Tensor) -> Structure:
        """Another structure with as many axes as this one, from arguments as for `of`."""
        return Structure.of(state_splits if self.batched else None, arc_splits, dests)

    @cached_property
    def batch_shape(self) -> RaggedShape:
        """Three axes, even for a single automaton."""
        if self.batched:
            return self.shape
        state_splits = torch.tensor([0, self.num_states], dtype=torch.int32, device=self.device)
        return shape_of([state_splits, self.arc_splits], self.num_arcs)

    @property
    def state_splits(self) -> Tensor:
        """[fsa + 1] -> its first state, numbered across the batch."""
        return self.batch_shape.row_splits(1)

    @property
    def graphs(self) -> dict[str, Tensor]:
        """The kernels' `Graphs` argument."""
        return {"state_splits": self.state_splits, "arc_splits": self.arc_splits, "dests": self.dests}

    def sources(self) -> Tensor:
        """[arc] -> its source, numbered across the batch."""
        return self.shape.row_ids(-1)

    def fsa_arc_splits(self) -> Tensor:
        """[fsa + 1] -> its first arc."""
        return gather(self.arc_splits, self.state_splits)

    def fsa_of_states(self) -> Tensor:
        """[state] -> its automaton."""
        return self.batch_shape.row_ids(1)

    def fsa_of_arcs(self) -> Tensor:
        """[arc] -> its automaton."""
        return gather(self.fsa_of_states(), self.sources())

    def start_of_arcs(self) -> Tensor:
        """[arc] -> the start state of its automaton, numbered across the batch."""
        return gather(self.state_splits, self.fsa_of_arcs())

    def batch_dests(self) -> Tensor:
        """[arc] -> its destination, numbered across the batch."""
        return self.dests if self.num_fsas == 1 else self.dests + self.start_of_arcs()

    def start_states(self) -> Tensor:
        """[fsa] -> its start state, numbered across the batch, or -1 if it has no states."""
        return torch.where(self.state_splits.diff() > 0, self.state_splits[:-1], -1)

    def final_states(self) -> Tensor:
        """[fsa] -> its final state, numbered across the batch, or -1 if it has no states."""
        return torch.where(self.state_splits.diff() > 0, self.state_splits[1:] - 1, -1)

    def final_of_arcs(self) -> Tensor | int:
        """[arc] -> the final state of its automaton, numbered within it."""
        if self.num_fsas == 1:
            return self.num_states - 1
        return gather(self.state_splits.diff() - 1, self.fsa_of_arcs())

    def derived(self, function: Callable[[Structure], T]) -> T:
        """`function(self)`, computed once and kept."""
        if function not in self._derived:
            if is_capturing():
                return function(self)
            self._derived[function] = Kept(function(self), self.device)
        return self._derived[function].get()

    def note(self, function: Callable[[Structure], T], value: T) -> None:
        """Keep `value` as what `derived(function)` returns, where the maker of this structure knows it."""
        self._derived[function] = Kept(value, self.device)

    def to(self, device: torch.device | str) -> Structure:
        """A copy on `device`, or itself if it is there already."""
        dests = uploaded(self.dests, torch.device(device))
        if dests is self.dests:
            return self
        moved = Structure(self.shape.to(device, non_blocking=True), dests)
        if not self.batched:
            moved.batch_shape = shape_of([uploaded(self.state_splits, dests.device), moved.arc_splits], self.num_arcs)
        return moved

    def checked(self) -> Structure:
        """Raise unless this structure, which came from a caller, is valid."""
        if self.shape.num_axes > 3 or self.dests.shape != (self.num_arcs,):
            raise ValueError("an automaton has 2 or 3 axes, and one destination for each arc")
        if (lone := self.state_splits.diff() == 1).any():
            raise ValueError(f"automaton {first_true(lone)} has one state, but the start state cannot be final")
        if (outside := (self.dests < 0) | (self.dests > self.final_of_arcs())).any():
            arc = first_true(outside)
            raise ValueError(f"arc {arc} enters state {self.dests[arc]}, which is out of range")
        if (leaves := gather(self.arc_splits.diff(), self.final_states()) > 0).any():
            raise ValueError(f"an arc leaves the final state of automaton {first_true(leaves)}")
        return self
