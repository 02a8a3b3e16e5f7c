"""Epsilon self-loops, which let an algorithm that treats 0 as an ordinary label keep one side still."""

from typing import Literal, overload

import torch
from torch import Tensor

from fsa.algorithms.rewire import keep_arcs
from fsa.core.attributes import Origin, carry
from fsa.core.fsa import Fsa
from fsa.core.structure import Structure
from ragged.indexes import check_size, count_up, gather, inverse, splits_from_sizes
from ragged.launch import eager


def with_self_loops(structure: Structure, labels: Tensor) -> tuple[Structure, Tensor, Tensor]:
    """The structure, labels and arc map."""
    device, fsas = structure.device, structure.fsa_of_states()
    states = count_up(structure.num_states, device)
    has_loop = states != gather(structure.state_splits[1:] - 1, fsas)
    loops_before, num_loops = splits_from_sizes(has_loop)
    num_arcs = check_size(structure.num_arcs + num_loops, "arcs")
    arc_splits = structure.arc_splits + loops_before
    arc_map = inverse(count_up(structure.num_arcs, device) + gather(loops_before[1:], structure.sources()), num_arcs)
    dests = gather(structure.dests, arc_map)
    dests[arc_splits[:-1][has_loop]] = (states - gather(structure.state_splits, fsas))[has_loop]
    return structure.like(structure.state_splits, arc_splits, dests), gather(labels, arc_map), arc_map


@overload
def add_epsilon_self_loops(fsa: Fsa, ret_arc_map: Literal[False] = ...) -> Fsa: ...
@overload
def add_epsilon_self_loops(fsa: Fsa, ret_arc_map: Literal[True]) -> tuple[Fsa, Tensor]: ...
@overload
def add_epsilon_self_loops(fsa: Fsa, ret_arc_map: bool = ...) -> Fsa | tuple[Fsa, Tensor]: ...
@eager
def add_epsilon_self_loops(fsa: Fsa, ret_arc_map: bool = False) -> Fsa | tuple[Fsa, Tensor]:
    """`fsa` with a first arc from each state but the final one to itself, with label 0 and score 0.

    With `ret_arc_map`, returns (result, arc map), with -1 for the loops.
    """
    structure, labels, arc_map = with_self_loops(fsa._structure, fsa.labels)
    result = carry(structure, labels, Origin(fsa, arc_map))
    return (result, arc_map.clone()) if ret_arc_map else result


@eager
def remove_epsilon_self_loops(fsa: Fsa) -> Fsa:
    """`fsa` without the arcs of label 0 from a state to itself, whatever their scores."""
    structure = fsa._structure
    return keep_arcs(fsa, torch.logical_or(fsa.labels, structure.sources() != structure.batch_dests()))
