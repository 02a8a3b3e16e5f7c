"""Dropping unlikely arcs."""

import torch

from fsa.algorithms.connect import connect
from fsa.algorithms.distances import state_totals, totals_to_end
from fsa.algorithms.rewire import keep_arcs
from fsa.core.fsa import Fsa
from ragged.indexes import first_true, gather
from ragged.launch import eager

_ROUNDING = 1e-12  # Relative. Sums add a path's scores in different orders.


@eager
def prune(fsa: Fsa, beam: float) -> Fsa:
    """`fsa` with only the arcs on a path that scores within `beam` of the best, and the states that they join.

    Cyclic input is scored on the CPU.
    """
    if not beam >= 0:
        raise ValueError(f"beam must be 0 or more, not {beam}")
    structure = fsa._structure
    to_end, _, totals = totals_to_end(fsa, "prune")
    before, after = gather(state_totals(fsa, "prune")[0], structure.sources()), gather(to_end, structure.batch_dests())
    through = before + fsa.scores.detach() + after
    floors = gather(totals, structure.fsa_of_arcs()) - beam - _ROUNDING * (before.abs() + after.abs() + 1)
    return connect(keep_arcs(fsa, (through >= floors) & through.isfinite()))


@eager
def prune_on_arc_post(fsas: Fsa, threshold_prob: float, use_double_scores: bool = True) -> Fsa:
    """The acyclic `fsas` with only the arcs whose posterior probability is at least `threshold_prob`.

    Every state stays, so follow with `connect`. Posteriors are computed in float64, whatever `use_double_scores` is.
    """
    if not 0 <= threshold_prob <= 1:
        raise ValueError(f"threshold_prob must be from 0 to 1, not {threshold_prob}")
    with torch.no_grad():
        posteriors = fsas.get_arc_post(use_double_scores=True, log_semiring=True)
    if (spoiled := posteriors.isnan()).any():
        raise ValueError(f"prune_on_arc_post: a path through arc {first_true(spoiled)} has a score that is NaN or +inf")
    return keep_arcs(fsas, posteriors.exp() >= threshold_prob * (1 - _ROUNDING))
