"""Totals over the paths of acyclic automata, in the log or the tropical semiring.

States may be numbered in any order. Sums are always taken in float64, and `use_double_scores`
chooses the dtype of the result. What lies on no path scores -inf and has a zero gradient.
"""

import math
from typing import Any

import torch
from torch import Tensor

from fsa.algorithms.entering import group_entering
from fsa.algorithms.flows import arc_gradient, log_shares
from fsa.algorithms.levels import levels_of
from fsa.core.fsa import Fsa
from fsa.core.structure import Structure
from ragged.indexes import count_up, empty_ints, gather
from ragged.launch import C_NAMES, eager, launch

_LEAST_STATES_FOR_WIDE_TEAMS = 2048  # In the average automaton.


def _suits_wide_teams(structure: Structure) -> bool:
    """Half as many wide teams run at once, which small automata would pay for and not gain by."""
    return structure.device.type == "cuda" and structure.num_states >= _LEAST_STATES_FOR_WIDE_TEAMS * structure.num_fsas


class Sweep:
    """A pass over a batch: from the start for forward scores, or from the final state for backward ones."""

    def __init__(self, structure: Structure, log_semiring: bool, backward: bool, operation: str) -> None:
        levels = levels_of(structure, operation)
        graphs, arcs = (structure.graphs, None) if backward else structure.derived(group_entering)
        self.structure = structure
        self.log_semiring = log_semiring
        self.arguments = {
            "graphs": graphs,
            "arcs": arcs,
            "order": levels.order,
            "level_ends": levels.level_ends,
            "num_levels": levels.num_levels,
            "backward": backward,
        }

    def launch(self, kernel: str, scores: Tensor, **arguments: Tensor) -> None:
        is_wide = scores.dtype == torch.float32 and _suits_wide_teams(self.structure)
        semiring, width = "Log" if self.log_semiring else "Tropical", "WideTeam" if is_wide else "PlainTeam"
        name = f"{kernel}<{C_NAMES[scores.dtype]}, {semiring}, {width}>"
        scores = scores.detach().contiguous()
        launch(name, self.structure.device, self.structure.num_fsas, sweep=self.arguments, scores=scores, **arguments)

    def run(self, scores: Tensor) -> tuple[Tensor, Tensor]:
        """Each state's score, and in the tropical semiring its best arc."""
        device, num_states = self.structure.device, self.structure.num_states
        totals = torch.empty(num_states, dtype=torch.float64, device=device)
        best_arcs = empty_ints(0 if self.log_semiring else num_states, device)
        self.launch("PathScores", scores, state_scores=totals, best_arcs=best_arcs)
        return totals, best_arcs

    def differentiable_gradient(self, scores: Tensor, totals: Tensor, best_arcs: Tensor, grad: Tensor) -> Tensor:
        """That of the arcs' `scores`, from that of the states' `totals`."""
        ends = self.structure.sources(), self.structure.batch_dests()
        owners, neighbours = ends if self.arguments["backward"] else ends[::-1]
        if self.log_semiring:
            shares = log_shares(scores, totals, owners, neighbours)
        else:
            shares = (gather(best_arcs, owners) == count_up(len(owners), owners.device)).double()
        return arc_gradient(shares, grad, owners, neighbours, self._flow).to(scores.dtype)

    def _flow(self, shares: Tensor, values: Tensor, pulls: bool) -> Tensor:
        values, teams = values.clone(memory_format=torch.contiguous_format), self.structure.num_fsas
        launch("LinearSweep", values.device, teams, sweep=self.arguments, shares=shares, pulls=pulls, values=values)
        return values


class _StateScores(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, scores: Tensor, sweep: Sweep) -> Tensor:
        totals, best_arcs = sweep.run(scores)
        ctx.sweep = sweep
        ctx.save_for_backward(scores, totals, best_arcs)
        return totals

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        scores, totals, best_arcs = ctx.saved_tensors
        if torch.is_grad_enabled():
            return ctx.sweep.differentiable_gradient(scores, totals, best_arcs, grad), None
        arc_grads = scores.new_empty(len(scores))
        ctx.sweep.launch(
            "PathScoresGrad",
            scores,
            state_scores=totals,
            best_arcs=best_arcs,
            state_grads=grad.clone(memory_format=torch.contiguous_format),
            arc_grads=arc_grads,
        )
        return arc_grads, None


def _sweep(fsa: Fsa, log_semiring: bool, backward: bool, operation: str) -> Tensor:
    return _StateScores.apply(fsa.scores, Sweep(fsa._structure, log_semiring, backward, operation))


def _result(scores: Tensor, use_double_scores: bool) -> Tensor:
    return scores.to(torch.float64 if use_double_scores else torch.float32)


@eager
def state_scores(fsa: Fsa, use_double_scores: bool, log_semiring: bool, backward: bool) -> Tensor:
    scores = _sweep(fsa, log_semiring, backward, "get_backward_scores" if backward else "get_forward_scores")
    return _result(scores.clone(), use_double_scores)  # The caller may edit it; backward needs the original.


def acyclic_totals(fsa: Fsa, log_semiring: bool) -> Tensor:
    # A log total is swept backward, which needs no entering arcs. A tropical one is swept forward,
    # so that among tied paths its gradient marks the one that `shortest_path` takes.
    ends = fsa._structure.start_states() if log_semiring else fsa._structure.final_states()
    return gather(_sweep(fsa, log_semiring, log_semiring, "get_tot_scores"), ends, -math.inf)


@eager
def arc_post(fsa: Fsa, use_double_scores: bool, log_semiring: bool) -> Tensor:
    structure = fsa._structure
    forward = _sweep(fsa, log_semiring, False, "get_arc_post")
    backward = _sweep(fsa, log_semiring, True, "get_arc_post")
    totals = gather(gather(forward, structure.final_states()), structure.fsa_of_arcs())
    before = gather(forward, structure.sources())
    after = gather(backward, structure.batch_dests())
    on_no_path = (before == -math.inf) | (after == -math.inf) | (fsa.scores == -math.inf)
    return _result((before + fsa.scores + after - totals).masked_fill(on_no_path, -math.inf), use_double_scores)
