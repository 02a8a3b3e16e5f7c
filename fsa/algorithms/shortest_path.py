"""The best path of each automaton."""

import torch
from torch import Tensor

from fsa.algorithms.distances import state_totals
from fsa.core.attributes import from_arc_map
from fsa.core.fsa import Fsa, assemble
from fsa.core.structure import Structure
from ragged import RaggedTensor
from ragged.indexes import count_up, empty_ints, first_true, gather, ranges, splits_from_sizes
from ragged.launch import eager, launch, teams_for


def chains(lengths: Tensor) -> Structure:
    """A batch of linear automata with these numbers of arcs. One with no arcs has no states."""
    device = lengths.device
    fsa_arc_splits, num_arcs = splits_from_sizes(lengths, "arcs")
    state_splits, num_states = splits_from_sizes(lengths + (lengths > 0), "states")
    arc_splits = empty_ints(num_states + 1, device)
    arc_splits[:-1] = ranges(state_splits, num_states, fsa_arc_splits, 1)
    arc_splits[-1] = num_arcs
    return Structure.of(state_splits, arc_splits, ranges(fsa_arc_splits, num_arcs, lengths.new_ones(len(lengths)), 1))


def with_final_labels(rows: RaggedTensor) -> Tensor:
    """The values of the rows, with -1 after each row."""
    labels = rows.values.new_full((rows.numel() + rows.dim0,), -1)
    labels[count_up(rows.numel(), rows.device) + rows.shape.row_ids(1)] = rows.values
    return labels


def chain_acceptors(rows: RaggedTensor) -> Fsa:
    """A batch in which each automaton reads one row of int32 labels, with scores of 0."""
    structure = chains(rows.shape.row_splits(1).diff() + 1)
    scores = torch.zeros(structure.num_arcs, dtype=torch.float32, device=rows.device)
    return assemble(structure, with_final_labels(rows), {"scores": scores}, {})


@eager
def shortest_path(fsa: Fsa, use_double_scores: bool = True) -> Fsa:
    """The highest-scoring path of `fsa`, or of each in a batch, as a chain; an empty automaton where there is none.

    Attributes and gradients follow its arcs. Among tied arcs into a state, the later wins. Paths are compared in
    float64, whatever `use_double_scores` is. Cyclic input is searched on the CPU; a cycle with a positive score on a
    path is a ValueError.

    >>> either = Fsa.from_arcs([0, 0, 1], [1, 1, 2], [7, 8, -1], [-1.0, -2.0, 0.0])
    >>> shortest_path(either).labels.tolist()
    [7, -1]
    """
    return best_paths(fsa, "shortest_path")


def best_paths(fsa: Fsa, operation: str) -> Fsa:
    structure, device = fsa._structure, fsa.device
    totals, best_arcs = state_totals(fsa, operation)
    if (spoiled := gather(totals, structure.final_states()).isnan()).any():
        raise ValueError(f"{operation}: a path of automaton {first_true(spoiled)} has a score that is NaN")
    paths, lengths = empty_ints(structure.num_states, device), empty_ints(structure.num_fsas, device)
    launch(
        "TraceBack",
        device,
        teams_for(structure.num_fsas, device),
        state_splits=structure.state_splits,
        sources=structure.sources(),
        best_arcs=best_arcs,
        paths=paths,
        lengths=lengths,
    )
    path_splits, num_arcs = splits_from_sizes(lengths)
    arc_map = gather(paths, ranges(path_splits, num_arcs, structure.state_splits[1:] - lengths, 1))
    best = chains(lengths)
    return from_arc_map(fsa, structure.like(best.state_splits, best.arc_splits, best.dests), arc_map)
