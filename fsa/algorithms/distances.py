"""Totals over the paths of automata that may have cycles. Those that do are solved on the CPU."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from fsa.algorithms.connect import useful_states
from fsa.algorithms.flows import arc_gradient, log_shares
from fsa.algorithms.host import from_host
from fsa.algorithms.levels import is_acyclic, name_cycle, name_member
from fsa.algorithms.path_scores import Sweep
from fsa.algorithms.rewire import kept_arcs
from fsa.core.fsa import Fsa
from fsa.core.structure import Structure
from ragged import _native
from ragged.indexes import first_true, gather, true_positions

Complaint = Callable[[list[int]], str]  # The message for a cycle that gains, or for states whose sum diverges.


def _solve(
    sources: Tensor, dests: Tensor, scores: Tensor, seeds: Tensor, log_semiring: bool, complain: Complaint
) -> tuple[Tensor, Tensor]:
    columns = (sources, dests, scores.double(), seeds)
    from_states, to_states, weights, initial = (column.numpy(force=True) for column in columns)
    totals, best_arcs, unbounded = _native.distances(from_states, to_states, weights, initial, log_semiring)
    if len(unbounded):
        raise ValueError(complain(unbounded.tolist()))
    return from_host(totals, seeds.device), from_host(best_arcs, seeds.device)


def _seeds(states: Tensor, count: int) -> Tensor:
    seeds = torch.full((count,), -math.inf, dtype=torch.float64, device=states.device)
    return seeds.index_fill_(0, states[states >= 0].long(), 0)


class _LogSums(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, scores: Tensor, sources: Tensor, dests: Tensor, seeds: Tensor, complain: Complaint) -> Tensor:
        totals, _ = _solve(sources, dests, scores, seeds, True, complain)
        ctx.complain = complain
        ctx.save_for_backward(scores, sources, dests, totals)
        return totals

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None, None, None]:
        scores, sources, dests, totals = ctx.saved_tensors

        def flow(shares: Tensor, values: Tensor, pulls: bool) -> Tensor:
            """A sum over paths again: once for the positive part of the values, and once for the negative."""
            ends, live = (sources, dests) if pulls else (dests, sources), shares > 0
            arcs = ends[0][live], ends[1][live], shares[live].log()
            parts = [_solve(*arcs, part.clamp(min=0).log(), True, ctx.complain)[0].exp() for part in (values, -values)]
            return parts[0] - parts[1]

        shares = log_shares(scores, totals, dests, sources)
        return arc_gradient(shares, grad, dests, sources, flow).to(scores.dtype), None, None, None, None


def log_sums(
    num_states: int, sources: Tensor, dests: Tensor, scores: Tensor, origins: Tensor, complain: Complaint
) -> Tensor:
    """[state] the float64 log-sum of the paths to it from any of `origins`, over finite scores. Differentiable."""
    return _LogSums.apply(scores, sources, dests, _seeds(origins, num_states), complain)


def _complaint(structure: Structure, operation: str, log_semiring: bool, backward: bool) -> Complaint:
    def complain(states: list[int]) -> str:
        member = int(structure.fsa_of_states()[states[0]])
        start, which = int(structure.state_splits[member]), name_member(structure, member)
        states = [state - start for state in (states[::-1] if backward else states)]
        if log_semiring:
            return f"{operation}: the sum over the cycles through state {min(states)} of {which} does not converge"
        return f"{operation}: {which} has no best path, since the cycle {name_cycle(states)} has a positive score"

    return complain


def _check_scores(scores: Tensor, arcs: Tensor, operation: str) -> None:
    if (spoiled := ~(scores < math.inf)).any():
        raise ValueError(f"{operation}: the score of arc {arcs[first_true(spoiled)]} is NaN or +inf")


def _useful_arcs(fsa: Fsa, operation: str) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The arcs that lie on a path, and their sources, destinations and scores."""
    # What lies on no path may be anything, a cycle that gains included.
    passable, arcs = kept_arcs(fsa._structure, fsa.scores != -math.inf)
    useful = useful_states(passable)
    sources, dests = passable.sources(), passable.batch_dests()
    chosen = true_positions(gather(useful, sources) & gather(useful, dests))
    arcs, sources, dests = (gather(column, chosen) for column in (arcs, sources, dests))
    scores = gather(fsa.scores, arcs)
    _check_scores(scores, arcs, operation)
    return arcs, sources, dests, scores


@torch.no_grad()
def state_totals(fsa: Fsa, operation: str, log_semiring: bool = False, backward: bool = False) -> tuple[Tensor, Tensor]:
    """[state] the float64 total from the start or, backward, to the end; and if tropical, the best arc that way.

    They are exact for the states that lie on a path. A total that does not exist is a ValueError.
    """
    structure = fsa._structure
    if is_acyclic(structure):
        return Sweep(structure, log_semiring, backward, operation).run(fsa.scores)
    arcs, sources, dests, scores = _useful_arcs(fsa, operation)
    if backward:
        sources, dests = dests, sources
    seeds = _seeds(structure.final_states() if backward else structure.start_states(), structure.num_states)
    complain = _complaint(structure, operation, log_semiring, backward)
    totals, best_arcs = _solve(sources, dests, scores, seeds, log_semiring, complain)
    return totals, gather(arcs, best_arcs, -1)


def totals_to_end(fsa: Fsa, operation: str, log_semiring: bool = False) -> tuple[Tensor, Tensor, Tensor]:
    """`state_totals` backward, and [fsa] the total of all its paths, which may not be NaN or +inf."""
    to_end, best_arcs = state_totals(fsa, operation, log_semiring, backward=True)
    totals = gather(to_end, fsa._structure.start_states(), -math.inf)
    if (spoiled := ~(totals < math.inf)).any():
        which = name_member(fsa._structure, first_true(spoiled))
        raise ValueError(f"{operation}: a path of {which} has a score that is NaN or +inf")
    return to_end, best_arcs, totals


def cyclic_log_totals(fsa: Fsa, operation: str) -> Tensor:
    """[fsa] the float64 log-sum of all its paths, however many there are. Differentiable."""
    structure = fsa._structure
    _, sources, dests, scores = _useful_arcs(fsa, operation)

    def complain(states: list[int]) -> str:
        member = int(structure.fsa_of_states()[states[0]])
        start = int(structure.state_splits[member])
        cycle = name_cycle([state - start for state in _cycle_through(states[0], sources, dests)])
        return f"{operation}: {name_member(structure, member)} has the cycle {cycle}, where the sum does not converge"

    sums = log_sums(structure.num_states, sources, dests, scores, structure.start_states(), complain)
    return gather(sums, structure.final_states(), -math.inf)


def _cycle_through(state: int, sources: Tensor, dests: Tensor) -> list[int]:
    """The shortest, by a breadth-first search over arcs whose sources ascend. There must be one."""
    from_states, to_states = sources.tolist(), dests.tolist()
    previous: dict[int, int] = {}
    queue = [state]
    for source in queue:
        for dest in to_states[bisect_left(from_states, source) : bisect_right(from_states, source)]:
            if dest not in previous:
                previous[dest] = source
                queue.append(dest)
        if state in previous:
            break
    cycle = [previous[state]]
    while cycle[-1] != state:
        cycle.append(previous[cycle[-1]])
    return cycle[::-1]
