"""Sorting the arcs of each state."""

from typing import Literal, overload

from torch import Tensor

from fsa.core import properties
from fsa.core.attributes import from_arc_map
from fsa.core.fsa import Fsa
from fsa.core.structure import Structure
from ragged.indexes import count_up, gather
from ragged.launch import eager
from ragged.ops.sort import sort_keys_


def sorted_arcs(structure: Structure, labels: Tensor) -> tuple[Structure, Tensor]:
    """The structure with its arcs in order, and the arc map."""
    keys = labels.long().bitwise_and_(0xFFFFFFFF).bitwise_left_shift_(31).bitwise_or_(structure.dests)
    arc_map = sort_keys_(structure.arc_splits, keys)
    return Structure(structure.shape, gather(structure.dests, arc_map)), arc_map


@overload
def arc_sort(fsa: Fsa, ret_arc_map: Literal[False] = ...) -> Fsa: ...
@overload
def arc_sort(fsa: Fsa, ret_arc_map: Literal[True]) -> tuple[Fsa, Tensor]: ...
@overload
def arc_sort(fsa: Fsa, ret_arc_map: bool = ...) -> Fsa | tuple[Fsa, Tensor]: ...
@eager
def arc_sort(fsa: Fsa, ret_arc_map: bool = False) -> Fsa | tuple[Fsa, Tensor]:
    """`fsa` with each state's arcs in order of label, with -1 last, and then of destination; ties keep their order.

    A sorted input is returned itself. With `ret_arc_map`, returns (result, arc map): the map is int32 [new arc] -> old
    arc.
    """
    if fsa.properties & properties.ARC_SORTED:
        return (fsa, count_up(fsa.num_arcs, fsa.device)) if ret_arc_map else fsa
    structure, arc_map = sorted_arcs(fsa._structure, fsa.labels)
    result = from_arc_map(fsa, structure, arc_map)
    return (result, arc_map.clone()) if ret_arc_map else result
