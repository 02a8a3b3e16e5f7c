"""Lattices from a large graph and a network's output, by beam search."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fsa.algorithms.levels import note_layers
from fsa.core.dense import Lengths, NetworkOutput, as_dense
from fsa.core.fsa import Fsa
from fsa.search.collected import Collected
from fsa.search.composition import Composition
from fsa.search.history import Histories, structs, uploaded
from fsa.search.utterances import Outcome, Utterances, checked_beam
from ragged.indexes import MAX_ELEMENTS, check_size, empty_ints
from ragged.launch import C_NAMES, eager, kernel_enum, lanes_for, launch

# The most room that a history or the scratch memory starts with. Tests lower it to 1.
MAX_FIRST_ROOM = 1 << 22
# About as many teams as a large GPU runs at once. More would only take memory.
MAX_LANES = 256
_LINKS_PER_STEP = 32  # A guess at a pruned lattice. Speech has 5 to 10.
Goal = kernel_enum("Goal")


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
    """Search the graphs `a_fsas` with a network's output, and return a lattice for each utterance. Differentiable.

    `b_fsas` and `lengths` are the output in any form, as for `dense_tot_scores`. One graph may serve all utterances.
    After each frame the search keeps the states within `search_beam` of the best one. It widens to keep
    `min_active_states` and narrows towards `max_active_states`; docs/automata.md has the rules. A lattice holds the
    searched arcs that are on a path within `output_beam` of the best.

    Where no surviving state has a final arc the lattice is empty; with `allow_partial`, they are all given one instead.
    A lattice does not depend on the rest of its batch or on the threads. `frame_idx_name` and `seqframe_idx_name` are
    as for `intersect_dense`.
    """
    b_fsas = as_dense(b_fsas, "b_fsas", lengths)
    search = BeamSearch(a_fsas, search_beam, output_beam, min_active_states, max_active_states, allow_partial)
    return search.lattices(Utterances(a_fsas, b_fsas), seqframe_idx_name, frame_idx_name)


class BeamSearch:
    """The options of a search, checked, and the loop that gives it room."""

    composition: Composition | None = None  # For pickles of the first release.

    def __init__(
        self,
        graphs: Fsa,
        search_beam: float,
        output_beam: float,
        min_active: int,
        max_active: int,
        allow_partial: bool,
        composition: Composition | None = None,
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
        num_states = MAX_ELEMENTS if composition else structure.num_states // max(structure.num_fsas, 1)
        self._width = min(num_states, max_active, 20_000)  # A guess.
        most_arcs = 0 if composition else min(structure.num_arcs, 1 << 17)  # The last step tries all of a graph's.
        self._scratch_room = min(max(16 * self._width, most_arcs, 1 << 12), MAX_FIRST_ROOM)
        self.composition = composition

    @property
    def place_size(self) -> int:
        return self.composition.place_size if self.composition else 0

    def lattices(self, batch: Utterances, *index_names: str | None) -> Fsa:
        """Search the whole batch. The names are those of `Utterances.with_frames`."""
        collected = self.finished(batch)
        lattices = self.as_fsa(collected, batch.graphs)
        note_layers(lattices._structure, batch.step_splits, collected.links.layer_splits)
        return batch.with_frames(lattices, collected.links.step_splits, *index_names)

    def finished(self, batch: Utterances, frames: Tensor | None = None) -> Collected:
        """Search the whole batch. `frames` are as for `Collected.of`."""
        histories = self.whole(batch)
        additions = self.additions(batch.arguments, histories)
        histories.drop_places()  # A third of its memory, which is at its peak during the copy.
        return Collected.of(histories, batch.arguments, additions, frames)

    def collected(self, histories: Histories, batch: dict[str, Any]) -> Collected:
        return Collected.of(histories, batch, self.additions(batch, histories), None)

    def additions(
        self, batch: dict[str, Any], histories: Histories, first_steps: Tensor | None = None
    ) -> Tensor | None:
        return self.composition.additions(batch, histories, first_steps) if self.composition else None

    def whole(self, batch: Utterances) -> Histories:
        """Search each utterance from its start to its end. Raises for NaN or +inf among the scores."""
        frames = batch.dense._duration.numpy()
        histories = Histories(frames + 1, batch.device, place_size=self.place_size)
        self.run(batch.arguments, batch.arguments["scores"], histories, Goal.END, frames)
        outcomes = histories.progress["outcome"]
        if (outcomes > Outcome.NO_PATH).any():
            batch.check(outcomes.tolist())
        return histories

    def run(
        self,
        batch: dict[str, Any],
        scores: Tensor,
        histories: Histories,
        goal: int,
        frames: Sequence[int] | np.ndarray,
    ) -> None:
        """Take each utterance, which has `frames` to go, to the goal. Those that run out of room resume with more.

        That is one launch and one wait, unless the lattices or the steps are far larger than usual.
        """
        device, steps = histories.device, np.asarray(frames, np.int64) + 1
        pending = np.argsort(-steps, kind="stable").astype(np.int32)  # The longest first, to end together.
        pending = pending[histories.progress["outcome"][pending] != Outcome.NO_PATH]
        longest = int(steps.max(initial=0))
        least_free = min(min(longest, 32) * self._width + 64, MAX_FIRST_ROOM)  # For the steps not yet pruned.
        spare = 0
        while len(pending):
            # Each lane has megabytes of its own, which a few frames are not worth.
            lanes = min(lanes_for(len(pending), device), MAX_LANES, 4 * longest)
            expected = 2 * histories.sizes[pending] + np.minimum(_LINKS_PER_STEP * steps[pending], MAX_FIRST_ROOM)
            later_turns = int(expected.sum()) if len(pending) > lanes else 0
            room = least_free + int(expected.max()) + (later_turns + spare) // lanes
            arenas = histories.arenas(lanes, room, least_free)
            searches = {
                "batch": batch,
                "beams": self.beams,
                "goal": goal,
                "histories": histories.arguments(),
                "scratch": self._scratch(lanes, device),
                "arenas": arenas,
                "pending": uploaded(pending, device),
            }
            teams = len(pending) if lanes == lanes_for(len(pending), device) else lanes
            if self.composition:
                self.composition.search(teams, lanes, searches, device)
            else:
                launch(f"BeamSearch<{C_NAMES[scores.dtype]}>", device, teams, searches=searches, scores=scores)
            histories.fetch_progress()
            outcomes, needed = histories.progress["outcome"][pending], histories.progress["needed"][pending]
            lacks_scratch, lacks_history = outcomes == Outcome.SCRATCH_FULL, outcomes == Outcome.HISTORY_FULL
            if lacks_scratch.any():
                self._scratch_room = 2 * int(needed[lacks_scratch].max())
            if lacks_history.any():
                wanted = int((histories.sizes[pending] + needed)[lacks_history].max())
                least_free = max(least_free, check_size(2 * wanted, "arcs in one lattice"))
                spare = 2 * int(histories.sizes.sum())
            pending = pending[lacks_scratch | lacks_history]

    def _scratch(self, lanes: int, device: torch.device) -> dict[str, Any]:
        room = 1 << (self._scratch_room - 1).bit_length()
        check_size(2 * room, "arcs at one frame")
        return {
            "room": room,
            "candidates": structs("Candidate", lanes * room, device),
            "slots": structs("Slot", 2 * lanes * room, device),
            "candidate_slots": empty_ints(lanes * room, device),
            "slot_tokens": empty_ints(2 * lanes * room, device),
            "filled": empty_ints(lanes * room, device),
        }

    def as_fsa(self, collected: Collected, graphs: Fsa) -> Fsa:
        """The final arcs that `allow_partial` made up get the aux label that the others have."""
        ordered = collected.in_order()
        lattices = ordered.along(graphs)
        if self.beams["allow_partial"] and isinstance(getattr(lattices, "aux_labels", None), Tensor):
            lattices.aux_labels[ordered.arc_map < 0] = -1
        return lattices
