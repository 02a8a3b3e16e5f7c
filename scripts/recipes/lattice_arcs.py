"""Which arcs each library's lattices hold, when both search the HLG that k2 compiled, at icefall's settings."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import torch
from icefall_graphs import CHAR_LANG, PIECE_LANG, load
from measures import Report
from places import WORK
from speech import BATCH_SIZE, Batch, char_batches, piece_batches

import k2

OUTPUT_BEAM = 8
USUAL, WIDE = (20, OUTPUT_BEAM, 30, 10_000), (30, OUTPUT_BEAM, 30, 100_000)


def _arcs(graph: k2.Fsa, batches: list[Batch], limits: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """[arc] its utterance, frame and graph arc as one number, and the score of the best path through it, or -inf."""
    keys, scores = [], []
    for i, batch in enumerate(batches):
        dense = k2.DenseFsaVec(batch.log_probs, batch.segments)
        lattice = k2.intersect_dense_pruned(graph, dense, *limits, frame_idx_name="frames")
        members = lattice.arcs.row_ids(1).long()[lattice.arcs.row_ids(2).long()]
        keys.append((members + i * BATCH_SIZE) << 48 | lattice.frames.long() << 32 | lattice.numbers.long())
        scores.append(lattice.get_arc_post(True, False) + lattice.get_tot_scores(True, False)[members])
    return torch.cat(keys).numpy(), torch.cat(scores).numpy()


def _measure(report: Report, name: str, lang: Path, batches: list[Batch]) -> None:
    graph = load(WORK / "k2" / lang / "HLG.pt")
    del graph.aux_labels
    graph.numbers = torch.arange(graph.num_arcs, dtype=torch.int32)
    with report.timed():
        keys, scores = _arcs(graph, batches, USUAL)
    report.size(f"{name}: all arcs", len(keys))
    report.size(f"{name}: on a complete path", int(np.isfinite(scores).sum()))
    report.arcs(f"{name}: within the output beam", keys, scores, OUTPUT_BEAM, may_lack=0.01)
    if Path.cwd().name != "k2":  # What only the search beam lost comes back when ours is wider.
        keys, scores = _arcs(graph, batches, WIDE)
    report.arcs(f"{name}: the same, with our search wider", keys, scores, OUTPUT_BEAM, may_lack=0)


def run(report: Report) -> None:
    _measure(report, "characters", CHAR_LANG, char_batches(k2.SymbolTable.from_file(CHAR_LANG / "tokens.txt")))
    _measure(report, "word pieces", PIECE_LANG, piece_batches())
