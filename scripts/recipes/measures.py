"""What a stage records, and when two records agree."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

MAX_SIZE_RATIO = 1.05
MAX_WER_GAP = 0.3
MAX_SAMPLED_WER_GAP = 1.0  # Which paths `random_paths` draws depends on the order of a lattice's arcs.
SCORE_MARGIN = 0.01
MAX_RELATIVE_ERROR = 1e-3
MAX_PRUNED_ERROR = 1e-2  # Where the two sum over different paths: each prunes in its own way, if at all.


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

    def arcs(self, name: str, keys: np.ndarray, scores: np.ndarray, beam: float, may_lack: float) -> None:
        """Lattice arcs, each with the score of its best path. Ours `may_lack` a share of k2's within `beam`."""
        path, complete = self.path.with_suffix(f".{len(self.measures)}.npz"), np.isfinite(scores)
        np.savez(path, keys=keys[complete], scores=scores[complete])
        self._add(name, "arcs", str(path), beam=beam, may_lack=may_lack)


def verdict(theirs: dict[str, Any], ours: dict[str, Any]) -> tuple[bool, str, str, str]:
    """Whether they agree; and as text, k2's value, ours, and the difference."""
    a, b = theirs["value"], ours["value"]
    if theirs["kind"] == "size":
        return 0 < b <= MAX_SIZE_RATIO * a, f"{a:,} arcs", f"{b:,} arcs", f"{b / a - 1:+.1%}"
    if theirs["kind"] == "words":
        gap = MAX_SAMPLED_WER_GAP if ours.get("sampled") else MAX_WER_GAP
        return b <= a + gap, f"WER {a:.2f}", f"WER {b:.2f}", _unequal(theirs["texts"], ours["texts"])
    if theirs["kind"] == "exact":
        return a == b, f"{len(a):,} items", f"{len(b):,} items", _unequal(a, b)
    if theirs["kind"] == "arcs":
        return _arcs_verdict([dict(np.load(path)) for path in (a, b)], ours["beam"], ours["may_lack"])
    a, b = np.load(a).astype(np.float64), np.load(b).astype(np.float64)
    norms = np.linalg.norm(a), np.linalg.norm(b)
    if a.shape != b.shape:
        return False, f"{a.size:,} numbers", f"{b.size:,} numbers", ""
    if ours.get("may_be_higher"):
        lower, higher = (int(np.sum(~(x > y - SCORE_MARGIN))) for x, y in ((b, a), (a, b)))
        return lower == 0, f"sum {a.sum():.6g}", f"sum {b.sum():.6g}", f"{lower} lower, {higher} higher"
    error = np.linalg.norm(a - b) / norms[0]
    limit = MAX_PRUNED_ERROR if ours.get("pruned") else MAX_RELATIVE_ERROR
    return bool(error <= limit), f"norm {norms[0]:.6g}", f"norm {norms[1]:.6g}", f"{error:.0e} of it"


def _arcs_verdict(sides: list[dict[str, np.ndarray]], beam: float, may_lack: float) -> tuple[bool, str, str, str]:
    """The beam starts at the better of the two best paths. A key's utterance is in its bits from 48 up."""
    best = np.full(1 << 15, -np.inf)
    for side in sides:
        np.maximum.at(best, side["keys"] >> 48, side["scores"])
    a, b = (side["keys"][side["scores"] > best[side["keys"] >> 48] - beam + SCORE_MARGIN] for side in sides)
    lacking, added = len(np.setdiff1d(a, sides[1]["keys"])), len(np.setdiff1d(b, sides[0]["keys"]))
    difference = f"{lacking:,} only in k2's, {added:,} only in ours"
    return len(a) > 0 and lacking <= may_lack * len(a), f"{len(a):,} arcs", f"{len(b):,} arcs", difference


def _unequal(a: Sequence[Any], b: Sequence[Any]) -> str:
    return f"{sum(x != y for x, y in zip(a, b)) + abs(len(a) - len(b))} of {len(a):,} differ"
