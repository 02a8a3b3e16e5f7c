"""A beam search whose frames come in chunks: what `SearchStream` and `OnlineDenseIntersecter` share."""

from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fsa.core.attributes import GRAPH_ONLY, from_arc_map
from fsa.core.dense import as_frames
from fsa.core.fsa import Fsa, survey_of
from fsa.search.beam import BeamSearch, Goal
from fsa.search.history import Histories, History, Progress
from fsa.search.utterances import Outcome
from ragged.indexes import check_same_device
from ragged.launch import C_NAMES, launch


class ChunkedSearch:
    """Searches of one graph. Each stands in a history, and has `waiting` frames: those after its last step."""

    def __init__(self, graph: Fsa, name: str, search: BeamSearch) -> None:
        if graph._structure.num_fsas != 1:
            raise ValueError(f"{name} must be one automaton, not a batch of {graph._structure.num_fsas}")
        self.graph, self.search, self.device = graph, search, graph.device
        self._scores = graph.scores.detach().contiguous()
        self._max_label = max(survey_of(graph).max_labels, default=-1)

    def joined(self, waiting: Tensor | None, chunk: Tensor | np.ndarray, name: str) -> Tensor:
        """A copy of the waiting frames, if any chunk came before, and then those of `chunk`, once checked."""
        check_same_device(
            **{"the graph": self.device, name: chunk.device if isinstance(chunk, Tensor) else torch.device("cpu")}
        )
        chunk = as_frames(chunk, name, None if waiting is None else waiting.shape[1])
        classes = chunk.shape[1]
        if classes <= self._max_label:
            raise ValueError(f"the graph has the label {self._max_label}, but {name} has only {classes} classes")
        return torch.cat([chunk] if waiting is None else [waiting, chunk]).contiguous()

    def resumed(self, pasts: list[History | None], frames: list[int]) -> Histories:
        """Copies of searches, or new ones for None, with room for so many more frames and then the end."""
        steps = [(past.progress.step if past else 0) + count + 1 for past, count in zip(pasts, frames)]
        rooms = [(2 * past.size if past else 0) + self.search.first_room(0) // 4 + 1 for past in pasts]
        histories = Histories(steps, rooms, self.device, with_notes=True)
        for i, past in enumerate(pasts):
            if past:
                histories[i] = past
        return histories

    def advance(self, histories: Histories, waiting: list[Tensor], goal: Goal) -> dict[str, Any]:
        """Search as far as the goal, and return the kernels' `Utterances`."""
        log_probs = waiting[0] if len(waiting) == 1 else torch.cat(waiting)
        counts, steps = [len(frames) for frames in waiting], [each.step for each in histories.progress]
        first_rows = [row - step for row, step in zip(accumulate(counts, initial=0), steps)]  # Of step 0, long gone.
        # The last utterance alone may have room for more frames than it has.
        step_splits = [*histories.step_starts[:-1], histories.step_starts[-2] + steps[-1] + counts[-1] + 1]
        batch = {
            "graphs": self.graph._structure.graphs,
            "labels": self.graph.labels,
            "scores": None,
            "graph_of": self._ints([0] * len(waiting)),
            "log_probs": log_probs.float(),
            "num_classes": log_probs.shape[1],
            "first_rows": self._ints(first_rows),
            "step_splits": self._ints(step_splits),
        }
        self.search.run(batch, self._scores, histories, goal, counts)
        if any(each.outcome == Outcome.BAD_GRAPH_SCORE for each in histories.progress):
            raise ValueError("the scores of the graph hold NaN or +inf, or overflow float32")
        launch(
            f"NoteLinks<{C_NAMES[self._scores.dtype]}, {C_NAMES[log_probs.dtype]}>",
            self.device,
            len(waiting),
            batch=batch,
            histories=histories.arguments(),
            scores=self._scores,
            log_probs=log_probs,
            first_steps=self._ints(steps),
        )
        return batch

    def pause(self, histories: Histories, waiting: list[Tensor]) -> list[Tensor]:
        """Search the frames that the utterances' ends cannot affect, and return the rest."""
        before = histories.progress
        self.advance(histories, waiting, Goal.PAUSE)
        return [_left_over(*each).clone() for each in zip(waiting, before, histories.progress)]

    def lattices(self, histories: Histories, waiting: list[Tensor]) -> Fsa:
        """End the searches."""
        batch = self.advance(histories, waiting, Goal.END) | {"step_splits": self._ints(histories.step_starts)}
        structure, arc_map, _, acoustic = histories.in_canonical_order(batch)
        lattices = from_arc_map(self.graph, structure, arc_map, GRAPH_ONLY)
        is_wide = any(frames.dtype == torch.float64 for frames in waiting)
        lattices.scores = lattices.scores + (acoustic if is_wide else acoustic.float())
        return self.search.with_final_labels(lattices, arc_map)

    def _ints(self, values: list[int]) -> Tensor:
        return torch.tensor(values, dtype=torch.int32, device=self.device)


def _left_over(frames: Tensor, before: Progress, after: Progress) -> Tensor:
    return frames[:0] if after.outcome == Outcome.NO_PATH else frames[after.step - before.step :]
