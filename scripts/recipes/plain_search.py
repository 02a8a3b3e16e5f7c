"""The textbook beam search, in NumPy. It shares nothing with either library, and has none of their adjustments."""

from __future__ import annotations

import numpy as np


def _best_by(groups: np.ndarray, scores: np.ndarray, num_groups: int) -> np.ndarray:
    best = np.full(num_groups, -np.inf)
    np.maximum.at(best, groups, scores)
    return best


class PlainSearch:
    """After each frame it keeps the arcs that arrive within `beam` of the best, in the `max_active` best states."""

    def __init__(self, arcs: np.ndarray, scores: np.ndarray, beam: float, max_active: int) -> None:
        """`arcs` has a row of source, destination and label for each, in order of source."""
        self.splits = np.searchsorted(arcs[:, 0], np.arange(arcs[:, :2].max() + 2))
        self.dests, self.labels, self.scores = arcs[:, 1], arcs[:, 2], scores.astype(np.float64)
        self.beam, self.max_active = beam, max_active

    def _leaving(self, states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """[arc that leaves them] its source's position in `states`, and its index in the graph."""
        degrees = self.splits[states + 1] - self.splits[states]
        sources = np.repeat(np.arange(len(states)), degrees)
        return sources, np.arange(len(sources)) + (self.splits[states + 1] - np.cumsum(degrees))[sources]

    def __call__(self, log_probs: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """[kept arc] its frame, its index in the graph, and the score of the best path through it, or -inf."""
        rows = np.pad(log_probs.astype(np.float64), (0, 1), constant_values=-np.inf)
        rows[-1, -1] = 0  # The label -1 is read after the last frame.
        states, forward, steps = np.zeros(1, np.int64), np.zeros(1), []
        for row in rows:
            sources, arcs = self._leaving(states)
            gains = self.scores[arcs] + row[self.labels[arcs]]
            arrivals = forward[sources] + gains
            kept = np.flatnonzero(arrivals > arrivals.max(initial=-np.inf) - self.beam)
            states, dests = np.unique(self.dests[arcs[kept]], return_inverse=True)
            num_sources, forward = len(forward), _best_by(dests, arrivals[kept], len(states))
            if len(states) > self.max_active:
                floor = np.sort(forward)[-self.max_active]
                forward[forward < floor] = -np.inf
                kept, dests = (each[arrivals[kept] >= floor] for each in (kept, dests))
            steps.append((num_sources, sources[kept], dests, arcs[kept], gains[kept], arrivals[kept]))
        backward, found = np.zeros(len(states)), []
        for frame, (num_sources, sources, dests, arcs, gains, arrivals) in reversed(list(enumerate(steps))):
            found.append((np.full(len(arcs), frame), arcs, arrivals + backward[dests]))
            backward = _best_by(sources, gains + backward[dests], num_sources)
        frames, arcs, scores = map(np.concatenate, zip(*found))
        return frames, arcs, scores
