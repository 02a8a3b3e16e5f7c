"""Working through a corpus: in batches, among the processes that torchrun starts, and past bad utterances."""

import argparse
import datetime
import os
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from fsa.core.progress import progress_bar, say

R = TypeVar("R")
_Outcomes = dict[str, tuple[str | None, Any]]  # Name -> what went wrong, or else None and the result.

_BATCH_SIZE = {"cpu": 32, "cuda": 128}
_MAX_BATCH_CELLS = 1 << 27  # Of the padded log-probabilities.
_BATCH_SECONDS = 5.0  # Of reading, which may run a network. An interruption loses about this much.
_LONGEST_WAIT = datetime.timedelta(days=1)  # For another process to finish its batch.


class Skipped(Exception):
    """Utterances were skipped, and each has been reported."""


def add_device_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", default="cpu", help="cpu, cuda or cuda:N (default: %(default)s)")


def usable_device(name: str) -> torch.device:
    """Under torchrun, plain "cuda" gives each process of a machine a GPU in turn."""
    device, count = torch.device(name), torch.cuda.device_count()
    if device.type not in _BATCH_SIZE:
        raise ValueError(f"--device must be cpu or cuda, not {name}")
    if device.type == "cuda" and (device.index or 0) >= count:
        raise ValueError(f"--device {name} is not available: PyTorch sees {count} CUDA devices")
    return torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)) % count) if name == "cuda" else device


class BatchJob:
    """The utterances of one command. Only the leading process gets results, so only it should write anything."""

    def __init__(self, device: torch.device) -> None:
        self._batch_size = _BATCH_SIZE[device.type]
        shared = dist.is_available() and dist.is_torchelastic_launched()
        self._rank, self._count = (int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])) if shared else (0, 1)
        self.leads = self._rank == 0
        self._unreported: list[str] = []
        self._done = self._failed = 0

    def results(
        self,
        names: Sequence[str],
        read: Callable[[str], Tensor | R],
        work: Callable[[dict[str, Tensor]], Sequence[R]],
        stage: str,
        num_done: int = 0,
    ) -> Iterator[tuple[str, R | None]]:
        """Each of the leader's `names` with its result, or None if it failed, as they come. Then call `finish`.

        `read` gives an utterance's [frame][class] scores, and `work` a picklable result for each of a batch. If the
        scores are too many to hold, `read` may give the result itself. A ValueError, OSError or RuntimeError from
        either skips only the utterance that causes it.
        `num_done` counts the results of an earlier run.
        """
        if self._count > 1:
            dist.init_process_group("gloo", timeout=_LONGEST_WAIT)
        names, self._done = self._from_leader(names), num_done
        batches, left = _batches(names[self._rank :: self._count], self._batch_size, read, work), len(names)
        with progress_bar(
            num_done + left, initial=num_done, desc=stage, unit="utterance", disable=not self.leads
        ) as bar:
            while left:
                outcomes = self._gathered(next(batches, {}))
                for name, (problem, result) in outcomes.items():
                    self._count_outcome(name, problem)
                    yield name, result
                bar.update(len(outcomes))
                left = self._from_leader(left - len(outcomes))
        if self._count > 1:
            dist.barrier()
            dist.destroy_process_group()

    def _from_leader(self, value: R) -> R:
        held = [value]
        if self._count > 1:
            dist.broadcast_object_list(held)
        return held[0]

    def _gathered(self, outcomes: _Outcomes) -> _Outcomes:
        if self._count == 1:
            return outcomes
        parts: list[Any] = [{}] * self._count
        dist.gather_object(outcomes, parts if self.leads else None)
        return {name: outcome for part in parts for name, outcome in part.items()}

    def _count_outcome(self, name: str, problem: str | None) -> None:
        """Failures are held back until something succeeds: a fault common to all then takes one line."""
        if problem is None:
            self._done += 1
        else:
            self._failed += 1
            self._unreported.append(problem if name in problem else f"{name}: {problem}")
        while self._done and self._unreported:
            say(f"fsa: error: {self._unreported.pop(0)}; skipped")

    def finish(self) -> None:
        """Make the command fail if an utterance did."""
        if self._unreported:
            others = f" (the other {self._failed - 1} utterances failed too)" if self._failed > 1 else ""
            raise ValueError(self._unreported[0] + others)
        if self._failed:
            raise Skipped


_FAULTS = (ValueError, OSError, RuntimeError)


def _describe(error: Exception) -> str:
    text = f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and error.filename else str(error)
    return " ".join(text.splitlines())


def _worked(batch: dict[str, Tensor], work: Callable[[dict[str, Tensor]], Sequence[Any]]) -> _Outcomes:
    try:
        return {name: (None, result) for name, result in zip(batch, work(batch) if batch else (), strict=True)}
    except _FAULTS as error:
        if len(batch) == 1:
            return {name: (_describe(error), None) for name in batch}
    return {name: _worked({name: frames}, work)[name] for name, frames in batch.items()}


def _batches(
    names: Sequence[str],
    batch_size: int,
    read: Callable[[str], object],
    work: Callable[[dict[str, Tensor]], Sequence[Any]],
) -> Iterator[_Outcomes]:
    """A batch ends when it is full, or has taken long to read."""
    outcomes: _Outcomes = {}
    batch: dict[str, Tensor] = {}
    began = time.monotonic()
    for i, name in enumerate(names, 1):
        try:
            found = read(name)
            if isinstance(found, Tensor):
                batch[name], found = found, None
            outcomes[name] = None, found
        except _FAULTS as error:
            outcomes[name] = _describe(error), None
        if len(batch) > 1 and max(map(Tensor.numel, batch.values())) * len(batch) > _MAX_BATCH_CELLS:
            last = {name: batch.pop(name)}
            outcomes |= _worked(batch, work)
            batch = last
        if i == len(names) or len(outcomes) == batch_size or time.monotonic() - began > _BATCH_SECONDS:
            outcomes |= _worked(batch, work)
            batch = {}
            yield outcomes
            outcomes, began = {}, time.monotonic()
