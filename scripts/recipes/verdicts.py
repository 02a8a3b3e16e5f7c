"""When the two sides' records of a measure agree."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from measures import Arcs

MAX_SIZE_RATIO = 1.05
MAX_WER_GAP = 0.3
MAX_SAMPLED_WER_GAP = 1.0  # Each side samples its own lattices. replay.py makes the exact check.
SCORE_MARGIN = 0.01
MAX_RELATIVE_ERROR = 1e-3
MAX_PRUNED_ERROR = 1e-2  # Where the two sum over different paths: each prunes in its own way, if at all.


def verdict(theirs: dict[str, Any], ours: dict[str, Any]) -> tuple[bool, str, str, str]:
    """Whether they agree; and as text, k2's value, ours, and the difference."""
    a, b = theirs["value"], ours["value"]
    if theirs["kind"] == "size":
        return 0 < b <= MAX_SIZE_RATIO * a, f"{a:,} arcs", f"{b:,} arcs", f"{b / a - 1:+.1%}"
    if theirs["kind"] == "words":
        gap = MAX_SAMPLED_WER_GAP if ours.get("sampled") else MAX_WER_GAP
        return b <= a + gap, f"WER {a:.2f}", f"WER {b:.2f}", _unequal(theirs["texts"], ours["texts"])
    if theirs["kind"] == "exact":
        return a == b != [], f"{len(a):,} items", f"{len(b):,} items", _unequal(a, b)
    if theirs["kind"] == "arcs":
        return _arcs_verdict(*(list(np.load(path).values()) for path in (a, b)), ours["beam"])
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


def _arcs_verdict(theirs: list[np.ndarray], ours: list[np.ndarray], beam: float) -> tuple[bool, str, str, str]:
    """The beam starts at the best path that any found."""
    k2s, found = Arcs(*theirs[:2]), Arcs(*ours[:2])
    sides = k2s, Arcs(*theirs[2:]), found
    best = np.full(1 << 15, -np.inf)
    for side in sides:
        np.maximum.at(best, side.utterances, side.scores)
    a, wanted, b = (side.keys[side.scores > best[side.utterances] - beam + SCORE_MARGIN] for side in sides)
    lacking, lost, added = (len(np.setdiff1d(x, y.keys)) for x, y in ((a, found), (wanted, found), (b, k2s)))
    difference = (
        f"{lacking:,} only in k2's, {added:,} only in ours; "
        f"{lost:,} lost of {len(wanted):,} needed, in {len(np.unique(wanted >> 48))} utterances"
    )
    return len(wanted) > 0 and lost == 0, f"{len(a):,} arcs", f"{len(b):,} arcs", difference


def _unequal(a: Sequence[Any], b: Sequence[Any]) -> str:
    return f"{sum(x != y for x, y in zip(a, b)) + abs(len(a) - len(b))} of {len(a):,} differ"
