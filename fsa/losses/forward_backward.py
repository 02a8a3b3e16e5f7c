"""Totals in the log semiring and their posteriors, by forward-backward over each arc."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fsa.losses.formats import HAS_WIDE_VECTORS, result_dtype, some_floats
from fsa.losses.problem import Problem, step_values
from ragged.indexes import empty_ints
from ragged.launch import lanes_for, launch, teams_for

ABREAST = 8  # The slots of `Floats` in cuda/losses/chance.h.
ABREAST_COST = 3  # How many utterances go through alone in the time that `ABREAST` take side by side.
MAX_ABREAST_BYTES = 1 << 30  # Of scratch memory for one thread.
MIN_WIDE_ARCS = 4096  # From here a GPU uses wide teams, and a launch of its own for the weights of a shared graph.
MAX_FLOAT32_TOTAL = 2.0**21  # As kMaxFloatTotal.

# For each number of the kernel: the ints in one, and in one arc's weight; and how many utterances it serves.
_NUMBERS = {
    "FloatChance": (2, 2, 1),
    "WideChance": (2, 2, 1),
    "FloatChances": (16, 2, ABREAST),
    "DoubleChance": (4, 4, 1),
    "Expectation": (6, 6, 1),
}
_NO_COSTS = {"given": step_values(None, None), "given_scale": 0.0, "own_scale": 0.0}


class Counts(NamedTuple):
    """For each utterance, a number for each of its cells and for each of its arcs; or None where none is wanted."""

    cells: Tensor | None = None
    arcs: Tensor | None = None

    @staticmethod
    def empty(problem: Problem, frames: Tensor | None, arcs: Tensor | None) -> "Counts":
        """For the gradients of those that are given."""
        return Counts(
            None if frames is None else problem.empty_cells(result_dtype(frames)),
            None if arcs is None else problem.empty_arc_counts(result_dtype(arcs)),
        )

    def argument(self) -> dict[str, Any]:
        return {"cells": some_floats(self.cells), "arcs": some_floats(self.arcs)}


_NO_COUNTS = Counts()
_NO_COVARIANCES = _NO_COUNTS.argument()


def scratch_room(problem: Problem, number: str, duration: int, layers: int, for_arcs: bool) -> int:
    """The ints of scratch memory for a team that keeps `layers` of its steps."""
    graphs, (size, weight_size, _) = problem.graphs, _NUMBERS[number]
    numbers = (duration + 2) * graphs.max_columns + (layers + 1) * graphs.max_nodes + 2 * graphs.max_states
    ints = size * (numbers + for_arcs * graphs.max_arcs) + 3 * weight_size * graphs.max_arcs
    return (ints // 16 + 9) * 16  # Each of eight parts begins on a multiple of 16.


def _room(problem: Problem, number: str, rank: int, posteriors: Counts, covariances: Counts = _NO_COUNTS) -> int:
    duration = problem.durations[problem.order[rank]]
    for_arcs = posteriors.arcs is not None or covariances.arcs is not None
    with_backward = for_arcs or posteriors.cells is not None or covariances.cells is not None
    return scratch_room(problem, number, duration, duration + 2 if with_backward else 2, for_arcs)


def _run(problem: Problem, number: str, ranks: range, teams: int, room: int, arguments: dict[str, Any]) -> None:
    scratch = empty_ints(lanes_for(teams, problem.device) * room, problem.device)
    place = {"batch": problem.batch, "first": ranks.start, "last": ranks.stop, "scratch": scratch, "room": room}
    launch(f"DenseTotals<{number}>", problem.device, teams, **place, **arguments)


def _arguments(problem: Problem, output: Tensor, scores: Tensor, posteriors: Counts) -> dict[str, Any]:
    return {
        "scores": problem.scores(output, scores),
        "costs": _NO_COSTS,
        "shared_weights": None,
        "only_huge": False,
        "totals": torch.empty(problem.count, dtype=torch.float64, device=problem.device),
        "excesses": None,
        "posteriors": posteriors.argument(),
        "covariances": _NO_COVARIANCES,
    }


def sum_paths(problem: Problem, output: Tensor, scores: Tensor, dtype: torch.dtype, posteriors: Counts) -> Tensor:
    """[utterance] the float64 totals, computed in `dtype` where that is enough. Fills `posteriors`."""
    arguments, count = _arguments(problem, output, scores, posteriors), problem.count
    totals, teams = arguments["totals"], count
    if count == 0:
        return totals
    if dtype is torch.float32:
        weights = {"shared_weights": _shared_weights(problem, arguments["scores"])}
        for number, ranks in _abreast_and_alone(problem, posteriors):
            room = _room(problem, number, ranks.start, posteriors)
            _run(problem, number, ranks, -(-len(ranks) // _NUMBERS[number][2]), room, arguments | weights)
        if totals.is_cpu and not any(MAX_FLOAT32_TOTAL < abs(total) < math.inf for total in totals.tolist()):
            return totals
        # A GPU decides for itself. Half as many teams need no more memory.
        arguments["only_huge"], teams = True, -(-count // 2)
    _run(problem, "DoubleChance", range(count), teams, _room(problem, "DoubleChance", 0, posteriors), arguments)
    return totals


def average_costs(
    problem: Problem, output: Tensor, scores: Tensor, costs: dict[str, Any], posteriors: Counts, covariances: Counts
) -> tuple[Tensor, Tensor]:
    """[utterance] the float64 totals, and the kernel's `excesses` for its `costs`. Fills the two Counts."""
    arguments, count = _arguments(problem, output, scores, posteriors), problem.count
    excesses = torch.empty_like(arguments["totals"])
    arguments |= {"costs": costs, "excesses": excesses, "covariances": covariances.argument()}
    if count:
        room = _room(problem, "Expectation", 0, posteriors, covariances)
        _run(problem, "Expectation", range(count), count, room, arguments)
    return arguments["totals"], excesses


def _shared_weights(problem: Problem, scores: dict[str, Any]) -> Tensor | None:
    arcs = problem.structure.num_arcs
    if arcs < MIN_WIDE_ARCS or problem.structure.num_fsas > 1 or problem.device.type == "cpu":
        return None
    out = torch.empty(6 * arcs, dtype=torch.float32, device=problem.device)
    launch("WeighGraph", problem.device, teams_for(arcs, problem.device), batch=problem.batch, scores=scores, out=out)
    return out


def _abreast_and_alone(problem: Problem, posteriors: Counts) -> list[tuple[str, range]]:
    """The ranks of the utterances that share vector registers, and of the rest. Results are the same either way."""
    count = problem.count
    if problem.graphs.max_arcs >= MIN_WIDE_ARCS and problem.device.type != "cpu":
        return [("WideChance", range(count))]
    if problem.structure.num_fsas == count or problem.device.type != "cpu" or not HAS_WIDE_VECTORS:
        return [("FloatChance", range(count))]
    steps, threads = [problem.durations[i] + 1 for i in problem.order], lanes_for(count, problem.device)
    runs: list[tuple[str, range]] = []
    rank = 0
    while rank < count:
        group = steps[rank : rank + ABREAST * threads]  # What all threads would take at once.
        is_faster = ABREAST_COST * steps[rank] * threads <= sum(group)
        fits = is_faster and 4 * _room(problem, "FloatChances", rank, posteriors) <= MAX_ABREAST_BYTES
        number, end = ("FloatChances", rank + len(group)) if fits else ("FloatChance", rank + 1)
        first = runs.pop()[1].start if runs and runs[-1][0] == number else rank
        runs.append((number, range(first, end)))
        rank = end
    return runs
