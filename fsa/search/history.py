"""The memory in which a beam search stands, as cuda/fsa/search_history.h describes it."""

from itertools import accumulate
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fsa.core.structure import Structure
from fsa.search.utterances import Outcome
from ragged.indexes import MAX_ELEMENTS, check_size, empty_ints, gather, inverse, ranges, splits_from_ids
from ragged.launch import launch, words_in
from ragged.ops.sort import sort_keys_


class Progress(NamedTuple):
    """The header's struct, with its float as bits."""

    outcome: int = Outcome.UNFINISHED
    step: int = 0
    pruned_step: int = 0
    num_tokens: int = 0
    num_links: int = 0
    needed: int = 0
    widening: int = 0


class History(NamedTuple):
    """One utterance's search, with no room to spare."""

    progress: Progress
    tokens: Tensor
    links: Tensor
    notes: Tensor
    token_splits: Tensor
    link_splits: Tensor

    @property
    def size(self) -> int:
        return max(len(self.tokens), len(self.links))

    def clone(self) -> "History":
        return History(self.progress, *(part.clone() for part in self[1:]))

    def since(self, step: int) -> "History":
        """Without what comes before `step`, and numbered from there."""
        old, token, link = self.progress, int(self.token_splits[step]), int(self.link_splits[step])
        progress = old._replace(
            step=old.step - step,
            pruned_step=old.pruned_step - step,
            num_tokens=old.num_tokens - token,
            num_links=old.num_links - link,
        )
        links = self.links[link:].clone()
        links[:, :2] -= token
        splits = self.token_splits[step:] - token, self.link_splits[step:] - link
        return History(progress, self.tokens[token:], links, self.notes[link:], *splits)


def structs(name: str, count: int, device: torch.device) -> Tensor:
    return torch.empty((count, words_in(name)), dtype=torch.int32, device=device)


class Histories:
    """A batch of searches, at their start. Each has room for its `num_steps`, and for `rooms` tokens and links."""

    def __init__(self, num_steps: list[int], rooms: list[int], device: torch.device, with_notes: bool = False) -> None:
        self.device, self.with_notes, self.count = device, with_notes, len(rooms)
        self.progress = [Progress()] * self.count
        self.step_starts = list(accumulate(num_steps, initial=0))
        check_size(self.step_starts[-1] + 2 * self.count, "frames")
        self.token_splits = empty_ints(self.step_starts[-1] + 2 * self.count, device)
        self.link_splits = empty_ints(self.step_starts[-1] + self.count, device)
        self._allocate(rooms)

    def _allocate(self, rooms: list[int]) -> None:
        self.rooms = rooms
        self.starts = list(accumulate(rooms, initial=0))
        self.room_splits = torch.tensor(self.starts, dtype=torch.int64, device=self.device)
        self.tokens = structs("Token", self.starts[-1], self.device)
        self.links = structs("Link", self.starts[-1], self.device)
        self.notes = torch.empty((self.starts[-1], 2 * self.with_notes), dtype=torch.float64, device=self.device)

    def _parts(self, i: int) -> list[Tensor]:
        start, progress = self.starts[i], self.progress[i]
        links = slice(start, start + progress.num_links)
        return [self.tokens[start : start + progress.num_tokens], self.links[links], self.notes[links]]

    def __getitem__(self, i: int) -> History:
        """A view."""
        progress, start = self.progress[i], self.step_starts[i]
        token_splits = self.token_splits.narrow(0, start + 2 * i, progress.step + 2)
        link_splits = self.link_splits.narrow(0, start + i, progress.step + 1)
        tokens, links, notes = self._parts(i)
        return History(progress, tokens, links, notes, token_splits, link_splits)

    def __setitem__(self, i: int, history: History) -> None:
        self.progress[i] = history.progress
        for own, given in zip(self[i][1:], history[1:]):
            own.copy_(given)

    def grow(self) -> None:
        """Give more room to those that are full."""
        old, rooms = [self._parts(i) for i in range(self.count)], list(self.rooms)
        for i, progress in enumerate(self.progress):
            if progress.outcome == Outcome.HISTORY_FULL:
                least = check_size(rooms[i] + progress.needed, "arcs in one lattice")
                rooms[i] = min(3 * least, MAX_ELEMENTS)
        self._allocate(rooms)
        for i, parts in enumerate(old):
            for own, given in zip(self._parts(i), parts):
                own.copy_(given)

    def arguments(self) -> dict[str, Tensor]:
        """The kernels' `Histories`."""
        return {
            "progress": torch.tensor(self.progress, dtype=torch.int32, device=self.device),
            "room_splits": self.room_splits,
            "tokens": self.tokens,
            "links": self.links,
            "notes": self.notes,
            "token_splits": self.token_splits,
            "link_splits": self.link_splits,
        }

    def _finished_splits(self, field: str, what: str) -> tuple[Tensor, int]:
        sizes = (getattr(each, field) * (each.outcome == Outcome.FINISHED) for each in self.progress)
        splits = list(accumulate(sizes, initial=0))
        total = check_size(splits[-1], what)
        return torch.tensor(splits, dtype=torch.int32, device=self.device), total

    def in_canonical_order(self, batch: dict[str, Any]) -> tuple[Structure, Tensor, Tensor, Tensor]:
        """The lattices' structure, arc map, arcs by step, and (from notes) the acoustic score of each arc.

        States go by frame and graph state, and arcs by graph arc. `batch` must have all of the `num_steps`.
        """
        device, num_steps = self.device, self.step_starts[-1]
        state_splits, num_states = self._finished_splits("num_tokens", "states")
        fsa_arc_splits, num_arcs = self._finished_splits("num_links", "arcs")
        layer_splits = empty_ints(num_steps + self.count + 1, device).fill_(num_states)
        step_arc_splits = empty_ints(num_steps + 1, device).fill_(num_arcs)
        states, sources, dests, arcs = (empty_ints(size, device) for size in (num_states, num_arcs, num_arcs, num_arcs))
        acoustic = self.notes.new_empty(num_arcs * self.with_notes)
        launch(
            "CollectHistories",
            device,
            self.count,
            batch=batch,
            histories=self.arguments(),
            state_splits=state_splits,
            arc_splits=fsa_arc_splits,
            layer_splits=layer_splits,
            step_splits=step_arc_splits,
            states=states,
            sources=sources,
            dests=dests,
            arcs=arcs,
            acoustic=acoustic,
        )
        numbers = inverse(sort_keys_(layer_splits, states), num_states)  # [token] -> state
        order = sort_keys_(step_arc_splits, arcs)  # A graph's arcs ascend with their source, so these do too.
        arc_splits = splits_from_ids(gather(numbers, gather(sources, order)), num_states)
        dests = gather(numbers, gather(dests, order)).sub_(ranges(fsa_arc_splits, num_arcs, state_splits, 0))
        acoustic = gather(acoustic, order) if self.with_notes else acoustic
        return Structure.of(state_splits, arc_splits, dests), arcs.clamp_(min=-1), step_arc_splits, acoustic
