"""What a stage records."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np


class Arcs(NamedTuple):
    """Arcs of the lattices of all utterances."""

    keys: np.ndarray  # Its utterance from bit 48, its frame from bit 32, and its arc of the graph.
    scores: np.ndarray  # Of the best path through it, or -inf.

    @staticmethod
    def of(parts: Sequence[Sequence[np.ndarray]]) -> Arcs:
        """Each part is the utterances, frames, graph arcs and scores of some."""
        utterances, frames, arcs, scores = map(np.concatenate, zip(*parts))
        return Arcs(utterances.astype(np.int64) << 48 | frames.astype(np.int64) << 32 | arcs, scores)

    @property
    def utterances(self) -> np.ndarray:
        return self.keys >> 48

    def complete(self) -> Arcs:
        return Arcs(*(each[np.isfinite(self.scores)] for each in self))


class Report:
    """A measure carries the CPU time of the `timed` blocks since the measure before it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.measures: dict[str, dict[str, Any]] = {}
        self.seconds: float | None = None

    @contextlib.contextmanager
    def timed(self) -> Iterator[None]:
        start = time.process_time()
        yield
        self.seconds = (self.seconds or 0) + time.process_time() - start

    def _add(self, name: str, kind: str, value: Any, **details: Any) -> None:
        self.measures[name] = {"kind": kind, "value": value, "seconds": self.seconds, **details}
        print(f"measured {name}, after {time.process_time():.0f} s", flush=True)
        self.seconds = None

    def exact(self, name: str, items: Sequence[Any]) -> None:
        self._add(name, "exact", list(items))

    def size(self, name: str, num_arcs: int) -> None:
        self._add(name, "size", num_arcs)

    def words(self, name: str, found: Sequence[str], references: Sequence[str], sampled: bool = False) -> None:
        import jiwer

        self._add(name, "words", 100 * jiwer.wer(list(references), list(found)), texts=list(found), sampled=sampled)

    def numbers(self, name: str, values: Any, pruned: bool = False, may_be_higher: bool = False) -> None:
        path = self.path.with_suffix(f".{len(self.measures)}.npy")
        np.save(path, values.detach().numpy())
        self._add(name, "numbers", str(path), pruned=pruned, may_be_higher=may_be_higher)

    def arcs(self, name: str, found: Arcs, beam: float, needed: Arcs | None) -> None:
        """Ours must have every arc of k2's side's `needed` that is on a path within `beam` of the best."""
        path = self.path.with_suffix(f".{len(self.measures)}.npz")
        np.savez(path, *found.complete(), *(needed.complete() if needed else ()))
        self._add(name, "arcs", str(path), beam=beam)
