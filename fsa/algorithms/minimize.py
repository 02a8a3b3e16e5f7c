"""Merging the states that have the same future."""

import math

import torch
from torch import Tensor

from fsa.algorithms.arc_kinds import carried_arcs
from fsa.algorithms.connect import connect
from fsa.algorithms.distances import totals_to_end
from fsa.algorithms.host import from_host, to_host
from fsa.algorithms.push_weights import reweighted
from fsa.algorithms.renumber import renumber
from fsa.algorithms.rewire import keep_arcs
from fsa.core.attributes import Origin, carry
from fsa.core.fsa import Fsa
from fsa.core.structure import Structure
from ragged import _native
from ragged.indexes import count_up, gather, true_positions
from ragged.launch import eager
from ragged.ops.unique import rank_elements


def _with_totals_at_start(fsa: Fsa, scores: Tensor, totals: Tensor) -> Tensor:
    """Scores with which each path gains its automaton's entry of `totals`, even where arcs re-enter the start."""
    starts = fsa._structure.start_states()
    potentials = torch.zeros(fsa._structure.num_states, dtype=torch.float64, device=fsa.device)
    potentials[starts[starts >= 0]] = -totals[starts >= 0]
    return reweighted(fsa, scores, potentials)


@eager
def minimize(fsa: Fsa, *, push: bool = True, delta: float = 2**-14) -> Fsa:
    """`fsa` with the same paths, labels, scores and attributes, and fewer states. Runs on the CPU.

    A deterministic acceptor comes out as small as it can be. Other input keeps every one of its paths, so `determinize`
    it first to merge more. Label 0 is an ordinary symbol, and attributes stay on their arcs, so they must agree for
    arcs to merge. Scores are first pushed toward the start, unless `push` is False, and count as equal if they round to
    the same multiple of `delta`.
    """
    if fsa.requires_grad and torch.is_grad_enabled():
        raise ValueError("minimize is not differentiable; detach() the input")
    if not 0 < delta < math.inf:
        raise ValueError(f"delta must be a positive number, not {delta}")
    fsa = connect(keep_arcs(fsa, fsa.scores != -math.inf))
    if not fsa.scores.isfinite().all():
        raise ValueError("minimize: a path has a score that is NaN or +inf")
    structure, scores = fsa._structure, fsa.scores.double()
    if push:
        to_end, _, totals = totals_to_end(fsa, "minimize")
        scores = reweighted(fsa, scores, to_end)
    kinds = rank_elements((fsa.labels.long() << 32) + carried_arcs(fsa))
    kinds = rank_elements(kinds * fsa.num_arcs + rank_elements((scores / delta).round())).int()
    lowest = from_host(_native.lowest_equivalent_states(to_host(structure, kinds)), fsa.device)

    is_kept = lowest + gather(structure.state_splits, structure.fsa_of_states()) == count_up(len(lowest), fsa.device)
    merged, arc_map = renumber(
        Structure(structure.shape, gather(lowest, structure.batch_dests())), true_positions(is_kept)
    )
    result = carry(merged, gather(fsa.labels, arc_map), Origin(fsa, arc_map))
    if push:
        result.scores = _with_totals_at_start(result, gather(scores, arc_map), totals).to(fsa.scores.dtype)
    return result
