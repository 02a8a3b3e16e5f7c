"""Working through a corpus: in batches, among the processes that torchrun starts, and past bad utterances."""

import argparse
import datetime
import math
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from fsa.core.progress import progress_bar, say

R = TypeVar("R")

_BATCH_SIZE = {"cpu": 32, "cuda": 128}
_MAX_BATCH_CELLS = 1 << 27  # Of the padded log-probabilities.
_LONGEST_WAIT = datetime.timedelta(days=1)  # For another process to finish its batch.


class Skipped(Exception):
    """Utterances were skipped, and each has been reported."""


def add_emissions_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("emissions", help="an .npz file with [frame][class] log-probabilities for each utterance id")
    parser.add_argument(
        "--frame-seconds", type=float, default=0.02, metavar="X", help="the time between frames (default: %(default)s)"
    )


def check_frame_seconds(seconds: float) -> None:
    if not 1e-6 <= seconds < math.inf:  # Times are written to the microsecond at best.
        raise ValueError(f"--frame-seconds must be a positive number, from 0.000001 up, not {seconds}")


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

    def __init__(self, names: Sequence[str], device: torch.device) -> None:
        self._names, self._batch_size = names, _BATCH_SIZE[device.type]
        shared = dist.is_available() and dist.is_torchelastic_launched()
        self._rank, self._count = (int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])) if shared else (0, 1)
        self.leads = self._rank == 0
        self._unreported: list[str] = []
        self._done = self._failed = 0

    def results(
        self, read: Callable[[str], Tensor], work: Callable[[dict[str, Tensor]], Sequence[R]], stage: str
    ) -> Iterator[tuple[str, R]]:
        """Each utterance's name and result, in order. Call `finish` once they are written.

        `read` gives an utterance's [frame][class] scores, and `work` a picklable result for each of a batch.
        A ValueError, OSError or RuntimeError from either skips only the utterance that causes it.
        """
        if self._count > 1:
            dist.init_process_group("gloo", timeout=_LONGEST_WAIT)
        step = self._batch_size * self._count
        with progress_bar(len(self._names), desc=stage, unit="utterance", disable=not self.leads) as bar:
            for start in range(0, len(self._names), step):
                names = self._names[start : start + step]
                outcomes = self._gathered(_outcomes(names[self._rank :: self._count], read, work))
                for name in names if self.leads else ():
                    problem, result = outcomes[name]
                    self._count_outcome(name, problem)
                    if problem is None:
                        yield name, result
                bar.update(len(names))
        if self._count > 1:
            dist.barrier()
            dist.destroy_process_group()

    def _gathered(self, outcomes: dict[str, Any]) -> dict[str, Any]:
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


def _outcomes(
    names: Sequence[str], read: Callable[[str], Tensor], work: Callable[[dict[str, Tensor]], Sequence[Any]]
) -> dict[str, tuple[str | None, Any]]:
    """Name -> what went wrong, or else None and the result."""
    outcomes: dict[str, tuple[str | None, Any]] = {}

    def attempt(batch: dict[str, Tensor]) -> None:
        try:
            outcomes.update({name: (None, result) for name, result in zip(batch, work(batch), strict=True)})
        except _FAULTS as error:
            if len(batch) == 1:
                outcomes[next(iter(batch))] = _describe(error), None
        for name in batch.keys() - outcomes.keys():
            attempt({name: batch[name]})

    batch: dict[str, Tensor] = {}
    for name in names:
        try:
            frames = read(name)
        except _FAULTS as error:
            outcomes[name] = _describe(error), None
            continue
        if batch and max(each.numel() for each in (frames, *batch.values())) * (len(batch) + 1) > _MAX_BATCH_CELLS:
            attempt(batch)
            batch = {}
        batch[name] = frames
    if batch:
        attempt(batch)
    return outcomes
