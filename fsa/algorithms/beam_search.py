"""Lattices from a large graph and a network's output, by beam search."""

from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from fsa.algorithms.lattice import Outcome, Utterances, checked_beam
from fsa.core.dense import DenseFsaVec
from fsa.core.entry import algorithm
from fsa.core.fsa import Fsa
from fsa.core.structure import Structure
from ragged.indexes import (
    MAX_ELEMENTS,
    check_size,
    empty_ints,
    gather,
    inverse,
    ranges,
    splits_from_ids,
    splits_from_sizes,
)
from ragged.launch import lanes_for, launch, words_in
from ragged.ops.sort import sort_keys_

# The most room that a history or the scratch memory starts with. Tests lower it to 1.
MAX_FIRST_ROOM = 1 << 22

# The columns of `Progress`, in cuda/fsa/search_history.h.
_OUTCOME, _NUM_TOKENS, _NUM_LINKS, _NEEDED = 0, 3, 4, 5


@algorithm
def intersect_dense_pruned(
    a_fsas: Fsa,
    b_fsas: DenseFsaVec,
    search_beam: float,
    output_beam: float,
    min_active_states: int,
    max_active_states: int,
    seqframe_idx_name: str | None = None,
    frame_idx_name: str | None = None,
    allow_partial: bool = False,
) -> Fsa:
    """For each segment, a lattice of the searched arcs on a path within `output_beam` of the best. Differentiable.

    After each frame the search keeps the states within `search_beam` of the best one, but no fewer
    than `min_active_states` and no more than `max_active_states`; docs/automata.md says when it widens.
    One graph may serve all segments. Where no surviving state has a final arc the lattice is empty;
    with `allow_partial`, they are all given one instead. A lattice does not depend on the rest of its
    batch or on the threads. The attribute names are as for `intersect_dense`.
    """
    if min_active_states < 0 or max_active_states < 1:
        raise ValueError(
            f"min_active_states must be 0 or more and max_active_states 1 or more, "
            f"not {min_active_states} and {max_active_states}"
        )
    batch = Utterances(a_fsas, b_fsas)
    max_active = int(min(max_active_states, MAX_ELEMENTS))
    beams = {
        "search_beam": checked_beam(search_beam, "search_beam"),
        "output_beam": checked_beam(output_beam, "output_beam"),
        "min_active": int(min(min_active_states, max_active)),
        "max_active": max_active,
        "allow_partial": bool(allow_partial),
    }
    structure, arc_map, step_arc_splits = _in_canonical_order(batch, _search(batch, beams))
    lattice = batch.lattice(structure, arc_map, step_arc_splits, seqframe_idx_name, frame_idx_name)
    if allow_partial and isinstance(getattr(lattice, "aux_labels", None), Tensor):
        lattice.aux_labels[arc_map < 0] = -1
    return lattice


def _structs(name: str, count: int, device: torch.device) -> Tensor:
    return torch.empty((count, words_in(name)), dtype=torch.int32, device=device)


class _Histories:
    """The memory in which each utterance's search stands, which can grow between launches."""

    def __init__(self, batch: Utterances, rooms: list[int]) -> None:
        self.device = batch.device
        self.progress = _structs("Progress", batch.count, self.device).zero_()
        self.token_splits = empty_ints(batch.num_steps + 2 * batch.count, self.device)
        self.link_splits = empty_ints(batch.num_steps + batch.count, self.device)
        self._allocate(rooms)

    def _allocate(self, rooms: list[int]) -> None:
        self.rooms = rooms
        self.starts = list(accumulate(rooms, initial=0))
        self.tokens = _structs("Token", self.starts[-1], self.device)
        self.links = _structs("Link", self.starts[-1], self.device)

    def grow(self, progress: list[list[int]]) -> None:
        """Give more room to those that are full."""
        tokens, links, starts, rooms = self.tokens, self.links, self.starts, list(self.rooms)
        for i, row in enumerate(progress):
            if row[_OUTCOME] == Outcome.HISTORY_FULL:
                least = check_size(rooms[i] + row[_NEEDED], "arcs in one lattice")
                rooms[i] = min(3 * least, MAX_ELEMENTS)
        self._allocate(rooms)
        for row, old, new in zip(progress, starts, self.starts):
            self.tokens[new : new + row[_NUM_TOKENS]] = tokens[old : old + row[_NUM_TOKENS]]
            self.links[new : new + row[_NUM_LINKS]] = links[old : old + row[_NUM_LINKS]]

    @property
    def arguments(self) -> dict[str, Tensor]:
        return {
            "progress": self.progress,
            "room_splits": torch.tensor(self.starts, dtype=torch.int64, device=self.device),
            "tokens": self.tokens,
            "links": self.links,
            "token_splits": self.token_splits,
            "link_splits": self.link_splits,
        }


def _scratch(least_room: int, lanes: int, device: torch.device) -> dict[str, Any]:
    room = 1 << (least_room - 1).bit_length()
    check_size(2 * room, "arcs at one frame")
    return {
        "room": room,
        "candidates": _structs("Candidate", lanes * room, device),
        "slots": _structs("Slot", 2 * lanes * room, device),
        "filled": empty_ints(lanes * room, device),
    }


def _search(batch: Utterances, beams: dict[str, Any]) -> _Histories:
    """Run every utterance to its end, resuming with more room those that run out."""
    device, durations = batch.device, batch.dense._duration.tolist()
    widths = batch.num_graph_states.clamp(max=min(beams["max_active"], 20_000)).tolist()
    rooms = [min(32 * width + 64 * frames + 64, MAX_FIRST_ROOM) for width, frames in zip(widths, durations)]
    histories = _Histories(batch, rooms)
    scratch_room = min(max(16 * max(widths, default=0), 1 << 12), MAX_FIRST_ROOM)
    pending = sorted(range(batch.count), key=lambda i: -durations[i])  # The longest first, to end together.
    while pending:
        launch(
            "BeamSearch",
            device,
            len(pending),
            batch=batch.arguments,
            beams=beams,
            histories=histories.arguments,
            scratch=_scratch(scratch_room, lanes_for(len(pending), device), device),
            pending=torch.tensor(pending, dtype=torch.int32, device=device),
        )
        progress = histories.progress.tolist()
        outcomes = [row[_OUTCOME] for row in progress]
        batch.check(outcomes)
        pending = [i for i in pending if outcomes[i] in (Outcome.HISTORY_FULL, Outcome.SCRATCH_FULL)]
        if Outcome.SCRATCH_FULL in outcomes:
            scratch_room = 2 * max(row[_NEEDED] for row in progress if row[_OUTCOME] == Outcome.SCRATCH_FULL)
        if Outcome.HISTORY_FULL in outcomes:
            histories.grow(progress)
    return histories


def _in_canonical_order(batch: Utterances, histories: _Histories) -> tuple[Structure, Tensor, Tensor]:
    """The lattices' structure, arc map and arcs by step: states by frame and graph state, arcs by graph arc."""
    device, progress = batch.device, histories.progress
    finished = progress[:, _OUTCOME] == Outcome.FINISHED
    state_splits, num_states = splits_from_sizes(progress[:, _NUM_TOKENS] * finished, "states")
    fsa_arc_splits, num_arcs = splits_from_sizes(progress[:, _NUM_LINKS] * finished, "arcs")
    layer_splits = empty_ints(batch.num_steps + batch.count + 1, device).fill_(num_states)
    step_arc_splits = empty_ints(batch.num_steps + 1, device).fill_(num_arcs)
    states, sources, dests, arcs = (empty_ints(size, device) for size in (num_states, num_arcs, num_arcs, num_arcs))
    launch(
        "CollectHistories",
        device,
        batch.count,
        batch=batch.arguments,
        histories=histories.arguments,
        state_splits=state_splits,
        arc_splits=fsa_arc_splits,
        layer_splits=layer_splits,
        step_splits=step_arc_splits,
        states=states,
        sources=sources,
        dests=dests,
        arcs=arcs,
    )
    numbers = inverse(sort_keys_(layer_splits, states), num_states)  # [token] -> state
    order = sort_keys_(step_arc_splits, arcs)  # A graph's arcs ascend with their source, so these do too.
    arc_splits = splits_from_ids(gather(numbers, gather(sources, order)), num_states)
    dests = gather(numbers, gather(dests, order)).sub_(ranges(fsa_arc_splits, num_arcs, state_splits, 0))
    return Structure.of(state_splits, arc_splits, dests), arcs.clamp_(min=-1), step_arc_splits
