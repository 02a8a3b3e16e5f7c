"""A beam search whose frames come in chunks: what `SearchStream` and `OnlineDenseIntersecter` share."""

from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fsa.core.dense import as_frames
from fsa.core.fsa import Fsa, survey_of
from fsa.search.beam import BeamSearch, Goal
from fsa.search.collected import Collected
from fsa.search.history import Histories, uploaded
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

    def utterances(self, histories: Histories, waiting: list[Tensor], log_probs: Tensor) -> dict[str, Any]:
        """The kernels' `Utterances`. `log_probs` has all the waiting frames."""
        counts, steps = [len(frames) for frames in waiting], histories.progress["step"].tolist()
        first_rows = [row - step for row, step in zip(accumulate(counts, initial=0), steps)]  # Of step 0, long gone.
        # The last utterance alone may have room for more frames than it has.
        step_splits = [*histories.step_starts[:-1], histories.step_starts[-2] + steps[-1] + counts[-1] + 1]
        return {
            "graphs": self.graph._structure.graphs,
            "labels": self.graph.labels,
            "scores": self._scores if self._scores.dtype == torch.float32 else None,
            "graph_of": self._ints([0] * len(waiting)),
            "log_probs": log_probs.float(),
            "num_classes": log_probs.shape[1],
            "first_rows": self._ints(first_rows),
            "step_splits": self._ints(step_splits),
        }

    def advance(self, histories: Histories, waiting: list[Tensor], goal: int) -> dict[str, Any]:
        """Search as far as the goal, and return the kernels' `Utterances`."""
        log_probs = waiting[0] if len(waiting) == 1 else torch.cat(waiting)
        batch, steps = self.utterances(histories, waiting, log_probs), histories.progress["step"]
        self.search.run(batch, self._scores, histories, goal, list(map(len, waiting)))
        if (histories.progress["outcome"] == Outcome.BAD_GRAPH_SCORE).any():
            raise ValueError("the scores of the graph hold NaN or +inf, or overflow float32")
        first_steps = self._ints(steps)
        launch(
            f"NoteLinks<{C_NAMES[self._scores.dtype]}, {C_NAMES[log_probs.dtype]}>",
            self.device,
            len(waiting),
            batch=batch,
            histories=histories.arguments(),
            scores=self._scores,
            log_probs=log_probs,
            additions=self.search.additions(batch, histories, first_steps),
            first_steps=first_steps,
            best_links=histories.per_token(),
        )
        return batch

    def pause(self, histories: Histories, waiting: list[Tensor]) -> list[Tensor]:
        """Search the frames that the utterances' ends cannot affect, and return the rest."""
        before = histories.progress["step"]
        self.advance(histories, waiting, Goal.PAUSE)
        taken, is_lost = histories.progress["step"] - before, histories.progress["outcome"] == Outcome.NO_PATH
        return [(frames[:0] if is_lost[i] else frames[int(taken[i]) :]).clone() for i, frames in enumerate(waiting)]

    def ended(self, histories: Histories, waiting: list[Tensor]) -> Collected:
        batch = self.advance(histories, waiting, Goal.END) | {"step_splits": self._ints(histories.step_starts)}
        is_wide = any(frames.dtype == torch.float64 for frames in waiting)
        return self.search.collected(histories, batch)._replace(is_wide=is_wide)

    def as_fsa(self, collected: Collected) -> Fsa:
        return self.search.as_fsa(collected, self.graph)

    def _ints(self, values: list[int] | np.ndarray) -> Tensor:
        return uploaded(np.asarray(values, np.int32), self.device)
