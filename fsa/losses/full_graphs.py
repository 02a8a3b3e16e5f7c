"""Totals in the log semiring and their posteriors, by matrix products (cuda/losses/full_graphs.h)."""

import torch
from torch import Tensor

from fsa.losses.formats import some_floats
from fsa.losses.problem import Problem
from ragged.launch import C_NAMES, lanes_for, launch, teams_for

PANEL = 16  # As kPanel.
MAX_SLOTS = 48  # The utterances that a thread takes at once, so that their vectors stay in its cache.


def _width(problem: Problem) -> int:
    return -(-problem.structure.num_states // PANEL) * PANEL


def sum_full_paths(
    problem: Problem, output: Tensor, scores: Tensor, dtype: torch.dtype, cells: Tensor | None, for_arcs: bool
) -> tuple[Tensor, list[Tensor]]:
    """[utterance] the float64 totals, and with `for_arcs` what `full_arc_gradient` needs. Fills any `cells`."""
    device, count, width, real = problem.device, problem.count, _width(problem), C_NAMES[dtype]
    columns, size = problem.graphs.max_columns, problem.num_steps * width
    matrices = torch.empty(3 * width * width + width + 1, dtype=dtype, device=device)
    graph = {"batch": problem.batch, "scores": problem.scores(output, scores), "width": width, "matrices": matrices}
    launch(f"FillMatrices<{real}>", device, 1, graphs=problem.structure.graphs, **graph)
    totals = matrices.new_empty(count, dtype=torch.float64)
    scaled = matrices.new_zeros(size) if problem.is_padded else matrices.new_empty(size)
    history = {"logs": totals.new_empty(size), "scaled": scaled, "shares": matrices.new_empty(size)}
    launch(
        f"FullTotals<{real}>",
        device,
        max(lanes_for(count, device), -(-count // MAX_SLOTS)),
        with_backward=for_arcs or cells is not None,
        wide_scratch=totals.new_empty(count * (width + columns + 1)),
        scratch=matrices.new_empty(count * (2 * width + columns)),
        totals=totals,
        cells=some_floats(cells),
        **graph,
        **history,
    )
    return totals, [scores.to(dtype, copy=True).contiguous(), matrices, *history.values()] if for_arcs else []


def full_arc_gradient(problem: Problem, kept: list[Tensor], factors: dict[str, Tensor]) -> Tensor:
    """[arc] the sum of each utterance's counts times its factor."""
    scores, matrices, logs, scaled, shares = kept
    device, width, real = problem.device, _width(problem), C_NAMES[scores.dtype]
    common = {"batch": problem.batch, "width": width}
    weighted = torch.zeros_like(shares) if problem.is_padded else torch.empty_like(shares)
    launch(f"WeighShares<{real}>", device, problem.count, factors=factors, shares=shares, out=weighted, **common)
    with torch.autocast(device.type, enabled=False):
        counts = weighted.view(-1, width).T @ scaled.view(-1, width)
    common |= {"matrices": matrices, "counts": counts}
    teams = width // PANEL if device.type != "cpu" else lanes_for(width // PANEL, device)
    launch(f"CountPairs<{real}>", device, teams, factors=factors, logs=logs, shares=shares, **common)
    out, dests = torch.empty_like(scores), problem.structure.dests
    launch(f"CountFullArcs<{real}>", device, teams_for(len(out), device), dests=dests, scores=scores, out=out, **common)
    return out
