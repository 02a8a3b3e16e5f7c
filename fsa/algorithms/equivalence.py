"""Testing on random label sequences whether two automata score alike."""

import math

import torch
from torch import Tensor

from fsa.algorithms.connect import connect
from fsa.algorithms.distances import state_totals, totals_to_end
from fsa.algorithms.intersect import intersect
from fsa.algorithms.rewire import keep_arcs
from fsa.algorithms.shortest_path import chains
from fsa.core.fsa import Fsa, assemble
from ragged import RaggedTensor
from ragged.launch import eager

_FREE_STEPS = 50  # After these and one for each state, a walk heads for the end.


def _bare(fsa: Fsa) -> Fsa:
    """Connected, on the CPU, with nothing but labels and finite float64 scores."""
    bare = assemble(fsa._structure, fsa.labels.clone(), {"scores": fsa.scores.detach().double()}, {}).to("cpu")
    return connect(keep_arcs(bare, bare.scores != -math.inf))


def _walks(fsa: Fsa, count: int, generator: torch.Generator) -> Tensor:
    """[walk][step] labels, along arcs chosen evenly; -2 after the end."""
    structure = fsa._structure
    by_length = assemble(structure, fsa.labels, {"scores": torch.full_like(fsa.scores, -1)}, {})
    shortest = state_totals(by_length, "is_rand_equivalent", backward=True)[1]
    states = fsa.labels.new_zeros(count)
    steps: list[Tensor] = []
    while (moving := states != structure.num_states - 1).any():
        first, degree = structure.arc_splits[states], structure.arc_splits[states + 1] - structure.arc_splits[states]
        arcs = first + (torch.rand(count, generator=generator, dtype=torch.float64, device="cpu") * degree).int()
        if len(steps) >= _FREE_STEPS + structure.num_states:
            arcs = shortest[states]
        arcs = arcs.where(moving, 0)
        steps.append(fsa.labels[arcs].where(moving, -2))
        states = structure.dests[arcs].where(moving, states)
    return torch.stack(steps, 1)


def _sequences(fsa: Fsa, count: int, drop_epsilons: bool, generator: torch.Generator) -> Fsa:
    rows = RaggedTensor(_walks(fsa, count, generator)).remove_values_eq(-2)
    rows = (rows.remove_values_eq(0) if drop_epsilons else rows).unique()[0]
    scores = torch.zeros(rows.numel(), dtype=torch.float64, device="cpu")
    return assemble(chains(rows.shape.row_lengths()), rows.values, {"scores": scores}, {})


def _totals_of(sequences: Fsa, fsa: Fsa, name: str, log_semiring: bool, treat_epsilons_specially: bool) -> Tensor:
    matches = intersect(fsa, sequences, treat_epsilons_specially)
    try:
        return totals_to_end(matches, "is_rand_equivalent", log_semiring)[2]
    except ValueError:  # It names states and arcs of the intersection, which the caller never sees.
        raise ValueError(
            f"is_rand_equivalent: {name} has a cycle of epsilons whose total is unbounded, or a score of NaN or +inf"
        ) from None


@eager
def is_rand_equivalent(
    a: Fsa,
    b: Fsa,
    log_semiring: bool,
    beam: float = math.inf,
    treat_epsilons_specially: bool = True,
    delta: float = 1e-6,
    npath: int = 100,
) -> bool:
    """Whether `npath` label sequences, drawn from `a` and `b` in turn, have the same total in both. Runs on the CPU.

    A sequence's total is the best score of its paths, or with `log_semiring` their log-sum. Totals are the same if they
    differ by at most `delta` times their size, or are both more than `beam` below their automaton's. Without
    `treat_epsilons_specially`, 0 is an ordinary label. Batches are compared member by member. The draws are the same on
    every call.
    """
    if not (beam > 0 and delta >= 0 and npath > 0):
        raise ValueError(f"beam and npath must be positive and delta 0 or more, not {beam}, {npath} and {delta}")
    members = [[_bare(fsa[i]) for i in range(len(fsa))] if fsa._structure.batched else [_bare(fsa)] for fsa in (a, b)]
    if len(members[0]) != len(members[1]):
        raise ValueError(f"a and b must hold equally many automata, not {len(members[0])} and {len(members[1])}")
    generator = torch.Generator().manual_seed(0)
    for pair in zip(*members):
        for drawn_from in (fsa for fsa in pair if fsa.num_arcs):
            sequences = _sequences(drawn_from, (npath + 1) // 2, treat_epsilons_specially, generator)
            first, second = (
                _totals_of(sequences, fsa, name, log_semiring, treat_epsilons_specially)
                for name, fsa in zip("ab", pair)
            )
            agree = (first - second).abs() <= delta * (first.abs() + second.abs()).nan_to_num(posinf=1).clamp(min=1)
            if beam < math.inf:
                floors = [totals_to_end(fsa, "is_rand_equivalent", log_semiring)[2] - beam for fsa in pair]
                agree |= (first <= floors[0]) & (second <= floors[1])
            if not agree.all():
                return False
    return True
