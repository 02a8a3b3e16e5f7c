"""Which arcs each library's lattices hold, when both search the HLG that k2 compiled, at icefall's settings."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import torch
from icefall_graphs import CHAR_LANG, PIECE_LANG, load
from measures import Arcs, Report
from places import WORK, is_under_k2
from plain_search import PlainSearch
from speech import BATCH_SIZE, Batch, char_batches, piece_batches

import k2

SEARCH_BEAM, OUTPUT_BEAM, MIN_ACTIVE, MAX_ACTIVE = 20, 8, 30, 10_000


def _searched(graph: k2.Fsa, batches: list[Batch], search_beam: float, max_active: int) -> Arcs:
    found = []
    for i, batch in enumerate(batches):
        dense = k2.DenseFsaVec(batch.log_probs, batch.segments)
        limits = search_beam, OUTPUT_BEAM, MIN_ACTIVE, max_active
        lattice = k2.intersect_dense_pruned(graph, dense, *limits, frame_idx_name="frames")
        members = lattice.arcs.row_ids(1).long()[lattice.arcs.row_ids(2).long()]
        scores = lattice.get_arc_post(True, False) + lattice.get_tot_scores(True, False)[members]
        found.append([each.numpy() for each in (members + i * BATCH_SIZE, lattice.frames, lattice.numbers, scores)])
    return Arcs.of(found)


def _searched_plainly(graph: k2.Fsa, batches: list[Batch]) -> Arcs:
    search = PlainSearch(graph.arcs.values().numpy(), graph.scores.numpy(), SEARCH_BEAM, MAX_ACTIVE)
    utterances = (rows[:length].numpy() for batch in batches for rows, length in zip(batch.log_probs, batch.lengths))
    return Arcs.of([(np.full(len(found[0]), i), *found) for i, found in enumerate(map(search, utterances))])


def _measure(report: Report, name: str, lang: Path, batches: list[Batch]) -> None:
    graph = load(WORK / "k2" / lang / "HLG.pt")
    del graph.aux_labels
    graph.numbers = torch.arange(graph.num_arcs, dtype=torch.int32)
    with report.timed():
        arcs = _searched(graph, batches, SEARCH_BEAM, MAX_ACTIVE)
    report.size(f"{name}: all arcs", len(arcs.keys))
    report.size(f"{name}: on a complete path", len(arcs.complete().keys))
    # k2 also keeps some paths that leave the search beam. Those that stay in it are the ones that ours must have.
    needed = _searched_plainly(graph, batches) if is_under_k2() else None
    report.arcs(f"{name}: within the output beam", arcs, OUTPUT_BEAM, needed)
    wider = arcs if is_under_k2() else _searched(graph, batches, 1.5 * SEARCH_BEAM, 10 * MAX_ACTIVE)
    report.arcs(f"{name}: the same, with our search wider", wider, OUTPUT_BEAM, needed=arcs)


def run(report: Report) -> None:
    _measure(report, "characters", CHAR_LANG, char_batches(k2.SymbolTable.from_file(CHAR_LANG / "tokens.txt")))
    _measure(report, "word pieces", PIECE_LANG, piece_batches())
