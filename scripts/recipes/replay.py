"""Runs a decoding method again on our side, from the lattices and the sampled paths that it had under k2.

Only then must the words be equal. The paths that `random_paths` draws change with any arc of a lattice, and each choice
along one magnifies rounding errors, so even from equal lattices they part after a hundred frames or so.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any
from unittest import mock

import torch
from measures import Report
from places import WORK, is_under_k2

import k2

# Takes a function that makes a lattice or ragged paths, and returns its result, or what k2's side had in its place.
Source = Callable[[Callable[[], Any]], Any]


class Tape:
    """A `Source` that records under k2, whose side of a stage runs first, and plays back on ours."""

    def __init__(self, name: str) -> None:
        self.path = WORK / "k2" / "tapes" / f"{name}.pt"
        self.results: list[Any] = [] if is_under_k2() else torch.load(self.path)

    def __call__(self, make: Callable[[], Any]) -> Any:
        if is_under_k2():
            result = make()
            self.results.append(result.clone())  # Some methods edit their input.
            return result
        saved = self.results.pop(0)
        return k2.Fsa.from_dict(saved) if isinstance(saved, dict) else k2.RaggedTensor(saved, dtype=torch.int32)

    def close(self) -> None:
        if is_under_k2():
            self.path.parent.mkdir(exist_ok=True)
            torch.save(
                [each.as_dict() if isinstance(each, k2.Fsa) else each.tolist() for each in self.results], self.path
            )


def through(source: Source, owner: Any, name: str) -> Any:
    """A context in which the results of a module's function come from `source`."""
    function = getattr(owner, name)
    return mock.patch.object(owner, name, lambda *args, **options: source(partial(function, *args, **options)))


def measure_words(
    report: Report, name: str, decode: Callable[[Source], list[str]], references: list[str], sampled: bool
) -> None:
    """`decode` takes its lattices from the source that it is given."""
    tape = Tape(f"{report.path.stem}.{name}")

    def taped() -> list[str]:
        with through(tape, k2, "random_paths"):
            return decode(tape)

    with report.timed():
        found = taped() if is_under_k2() else decode(lambda make: make())
    report.words(name, found, references, sampled)
    replayed = found if is_under_k2() else taped()
    tape.close()
    if "oracle" in name:  # Hypotheses with as many errors tie, and `unique` lists them in another order.
        report.words(f"{name}, replayed", replayed, references)
    else:
        report.exact(f"{name}, replayed", replayed)
