"""Lattices from a large graph and a network's output, by beam search."""

import enum
from typing import Any

import torch
from torch import Tensor

from fsa.core.dense import Lengths, NetworkOutput, as_dense
from fsa.core.fsa import Fsa
from fsa.search.history import Histories, Progress, structs
from fsa.search.utterances import Outcome, Utterances, checked_beam
from ragged.indexes import MAX_ELEMENTS, check_size, empty_ints
from ragged.launch import C_NAMES, eager, lanes_for, launch

# The most room that a history or the scratch memory starts with. Tests lower it to 1.
MAX_FIRST_ROOM = 1 << 22


@eager
def intersect_dense_pruned(
    a_fsas: Fsa,
    b_fsas: NetworkOutput,
    search_beam: float,
    output_beam: float,
    min_active_states: int,
    max_active_states: int,
    seqframe_idx_name: str | None = None,
    frame_idx_name: str | None = None,
    allow_partial: bool = False,
    *,
    lengths: Lengths | None = None,
) -> Fsa:
    """For each segment, a lattice of the searched arcs on a path within `output_beam` of the best. Differentiable.

    After each frame the search keeps the states within `search_beam` of the best one, but no fewer
    than `min_active_states` and no more than `max_active_states`; docs/automata.md says when it widens.
    One graph may serve all segments. Where no surviving state has a final arc the lattice is empty;
    with `allow_partial`, they are all given one instead. A lattice does not depend on the rest of its
    batch or on the threads. The attribute names are as for `intersect_dense`.
    """
    b_fsas = as_dense(b_fsas, "b_fsas", lengths)
    search = BeamSearch(a_fsas, search_beam, output_beam, min_active_states, max_active_states, allow_partial)
    batch = Utterances(a_fsas, b_fsas)
    durations = b_fsas._duration.tolist()
    rooms = [search.first_room(frames) for frames in durations]
    histories = Histories([frames + 1 for frames in durations], rooms, batch.device)
    search.run(batch.arguments, batch.arguments["scores"], histories, Goal.END, durations)
    batch.check([each.outcome for each in histories.progress])
    structure, arc_map, step_arc_splits, _ = histories.in_canonical_order(batch.arguments)
    lattice = batch.lattice(structure, arc_map, step_arc_splits, seqframe_idx_name, frame_idx_name)
    return search.with_final_labels(lattice, arc_map)


class Goal(enum.IntEnum):
    """As in cuda/fsa/beam_search.h."""

    END = 0
    PAUSE = 1
    PEEK = 2


class BeamSearch:
    """The options of a search, checked, and the loop that gives it room."""

    def __init__(
        self, graphs: Fsa, search_beam: float, output_beam: float, min_active: int, max_active: int, allow_partial: bool
    ) -> None:
        if not (min_active >= 0 and max_active >= 1):
            raise ValueError(
                f"min_active_states must be 0 or more and max_active_states 1 or more, "
                f"not {min_active} and {max_active}"
            )
        max_active = int(min(max_active, MAX_ELEMENTS))
        self.beams = {
            "search_beam": checked_beam(search_beam, "search_beam"),
            "output_beam": checked_beam(output_beam, "output_beam"),
            "min_active": int(min(min_active, max_active)),
            "max_active": max_active,
            "allow_partial": bool(allow_partial),
        }
        structure = graphs._structure
        self._width = min(structure.num_states // max(structure.num_fsas, 1), max_active, 20_000)  # A guess.
        self._scratch_room = min(max(16 * self._width, 1 << 12), MAX_FIRST_ROOM)

    def first_room(self, frames: int) -> int:
        return min(32 * self._width + 64 * frames + 64, MAX_FIRST_ROOM)

    def run(self, batch: dict[str, Any], scores: Tensor, histories: Histories, goal: Goal, frames: list[int]) -> None:
        """Take each utterance, which has `frames` to go, to the goal. Those that run out of room resume with more."""
        device = histories.device
        pending = [i for i, each in enumerate(histories.progress) if each.outcome != Outcome.NO_PATH]
        pending.sort(key=lambda i: -frames[i])  # The longest first, to end together.
        while pending:
            arguments = histories.arguments()
            launch(
                f"BeamSearch<{C_NAMES[scores.dtype]}>",
                device,
                len(pending),
                batch=batch,
                scores=scores,
                beams=self.beams,
                goal=goal,
                histories=arguments,
                scratch=self._scratch(histories, pending),
                pending=torch.tensor(pending, dtype=torch.int32, device=device),
            )
            progress = histories.progress = [Progress(*row) for row in arguments["progress"].tolist()]
            pending = [i for i in pending if progress[i].outcome in (Outcome.HISTORY_FULL, Outcome.SCRATCH_FULL)]
            if needs := [each.needed for each in progress if each.outcome == Outcome.SCRATCH_FULL]:
                self._scratch_room = 2 * max(needs)
            if len(needs) < len(pending):
                histories.grow()

    def _scratch(self, histories: Histories, pending: list[int]) -> dict[str, Any]:
        device = histories.device
        lanes = lanes_for(len(pending), device)
        fresh = [histories.rooms[i] for i in pending if histories.progress[i].step == 0]
        history_room = max(fresh) if len(fresh) > lanes else 0
        room = 1 << (self._scratch_room - 1).bit_length()
        check_size(2 * room, "arcs at one frame")
        return {
            "room": room,
            "candidates": structs("Candidate", lanes * room, device),
            "slots": structs("Slot", 2 * lanes * room, device),
            "filled": empty_ints(lanes * room, device),
            "history_room": history_room,
            "tokens": structs("Token", lanes * history_room, device),
            "links": structs("Link", lanes * history_room, device),
        }

    def with_final_labels(self, lattice: Fsa, arc_map: Tensor) -> Fsa:
        """The final arcs that `allow_partial` made up get the aux label that the others have."""
        if self.beams["allow_partial"] and isinstance(getattr(lattice, "aux_labels", None), Tensor):
            lattice.aux_labels[arc_map < 0] = -1
        return lattice
