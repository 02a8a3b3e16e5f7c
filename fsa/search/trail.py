"""A stream's best paths, as the tree of runs that cuda/fsa/search_stream.h describes."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from fsa.search.history import Histories, uploaded
from ragged.indexes import MAX_ELEMENTS, check_size, empty_ints
from ragged.launch import launch, words_in

_FIRST_STEP = 2  # The column of that field of a `Run`.


class _Counts(NamedTuple):
    """The header's `TrailCounts`."""

    num_runs: int = 1
    settled: int = 0
    credit: int = 0
    needed: int = 0


class Trail:
    """The best path to each live state of one search, which outlasts that search's history."""

    def __init__(self, device: torch.device) -> None:
        self._runs = torch.full((1, words_in("Run")), -1, dtype=torch.int32, device=device)
        self._counts = _Counts()
        self._path = empty_ints(0, device)  # [step] -> arc, along the best path
        self._path_states = empty_ints(0, device)  # [step] -> the state that it enters
        self._forgotten_steps = 0  # Those of `_path` before the history's first.
        self._firm_steps = 0  # Those of the history that the runs cover.
        self._unreported: list[Tensor] = []  # Settled arcs.

    @classmethod
    def after(cls, settled: Tensor, unreported: list[Tensor]) -> "Trail":
        """For a history that begins with the `settled` arcs."""
        trail = cls(settled.device)
        trail._path, trail._counts, trail._unreported = settled, _Counts(settled=len(settled)), unreported
        trail._path_states = torch.zeros_like(settled)
        return trail

    def follow(self, batch: dict[str, Any], histories: Histories, firm_steps: int) -> None:
        """Catch up with a lone search, whose steps after the first `firm_steps` may yet be undone."""
        self._allow_steps(int(histories.progress["step"][0]))
        while True:
            counts = uploaded(np.array(self._counts, np.int32), histories.device)
            launch(
                "TraceStream",
                histories.device,
                1,
                batch=batch,
                histories=histories.arguments(),
                forgotten_steps=self._forgotten_steps,
                old_firm_steps=self._firm_steps,
                firm_steps=firm_steps,
                best_links=histories.per_token(),
                token_runs=histories.per_token(),
                runs=self._runs,
                path=self._path,
                path_states=self._path_states,
                counts=counts,
            )
            found = _Counts(*counts.tolist())
            if not found.needed:
                break
            room = min(2 * check_size(found.needed + 1, "arcs on a stream's open paths"), MAX_ELEMENTS)
            self._runs = pad(self._runs, (0, 0, 0, room - len(self._runs)))
        self._settle(found.settled)
        self._counts, self._firm_steps = found, firm_steps

    def note_forgotten(self, steps: int) -> None:
        """The history has dropped its first steps, all of them firm."""
        self._forgotten_steps += steps
        self._firm_steps -= steps

    def report(self, steps: int | None, final: bool) -> tuple[Tensor, Tensor]:
        """The arcs settled since the last call, and the rest up to the history's `steps`, which `final` settles."""
        end = self._counts.settled if steps is None else self._forgotten_steps + steps
        if final:
            self._settle(end)
        settled, self._unreported = torch.cat([self._path[:0], *self._unreported]), []
        return settled, self._path[self._counts.settled : end].clone()

    def _settle(self, end: int) -> None:
        if end > self._counts.settled:
            self._unreported.append(self._path[self._counts.settled : end].clamp(min=-1))
            self._counts = self._counts._replace(settled=end)

    def _allow_steps(self, steps: int) -> None:
        """Make the path as long as the history's `steps`. If that takes a copy, drop what has settled."""
        if self._forgotten_steps + steps <= len(self._path):
            return
        dropped = min(self._counts.settled, self._forgotten_steps)
        self._forgotten_steps -= dropped
        self._counts = self._counts._replace(settled=self._counts.settled - dropped)
        self._runs = self._runs.clone()  # It may have been made in inference mode.
        self._runs[:, _FIRST_STEP].sub_(dropped).clamp_(min=-1)
        room = check_size(2 * (self._forgotten_steps + steps) + 1024, "frames that have not settled")
        more = (0, room - (len(self._path) - dropped))
        self._path, self._path_states = pad(self._path[dropped:], more), pad(self._path_states[dropped:], more)
