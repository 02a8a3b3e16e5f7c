"""Putting automata in the place of arcs."""

from typing import Literal, overload

import torch
from torch import Tensor

from fsa.algorithms.rewire import Arcs, Insertion, wired
from fsa.core.attributes import Origin, carry
from fsa.core.fsa import Fsa, survey_of
from ragged.indexes import check_same_device, check_size, gather, true_positions
from ragged.launch import eager


@overload
def replace_fsa(src: Fsa, index: Fsa, symbol_begin_range: int = ..., ret_arc_map: Literal[False] = ...) -> Fsa: ...
@overload
def replace_fsa(
    src: Fsa, index: Fsa, symbol_begin_range: int = ..., *, ret_arc_map: Literal[True]
) -> tuple[Fsa, Tensor, Tensor]: ...
@overload
def replace_fsa(
    src: Fsa, index: Fsa, symbol_begin_range: int = ..., ret_arc_map: bool = ...
) -> Fsa | tuple[Fsa, Tensor, Tensor]: ...
@eager
def replace_fsa(
    src: Fsa, index: Fsa, symbol_begin_range: int = 1, ret_arc_map: bool = False
) -> Fsa | tuple[Fsa, Tensor, Tensor]:
    """`index`, with a copy of `src[i]` in the place of each arc labelled `symbol_begin_range + i`.

    That arc becomes an epsilon into the copy, whose final arcs become epsilons to its destination; for
    an empty `src[i]` it is dropped. Attributes combine as in `intersect`. With `ret_arc_map`, returns
    (result, arc map into `index`, arc map into `src`).
    """
    check_same_device(src=src.device, index=index.device)
    if not 0 <= symbol_begin_range < 2**31:
        raise ValueError(f"symbol_begin_range must be a label, 0 or more, not {symbol_begin_range}")
    survey_of(src), survey_of(index)
    members = index.labels.long() - symbol_begin_range
    replaced = (members >= 0) & (members < src._structure.num_fsas)
    members = torch.where(replaced, members, -1).int()  # [index arc]
    copies, src_arcs = src._structure.batch_shape.index(0, members)  # [index arc][state][arc]
    assert src_arcs is not None
    sizes = (copies.row_splits(1).diff() - 1).clamp_(min=0)
    room = Insertion(index._structure, sizes)

    kept = true_positions(~replaced | (sizes > 0))
    dests = torch.where(replaced, room.first_inserted, room.dests) - room.starts
    outer = Arcs(room.sources[kept], dests[kept], (index.labels * ~replaced)[kept], kept)

    owners = gather(copies.row_ids(1), copies.row_ids(2))  # [copied arc] -> index arc
    first, labels = gather(room.first_inserted, owners), gather(src.labels, src_arcs)
    sources = first + copies.row_ids(2) - gather(copies.row_splits(1), owners)
    dests = torch.where(labels == -1, gather(room.dests, owners), first + gather(src._structure.dests, src_arcs))
    check_size(index.num_arcs + src.num_arcs, "arcs")
    inner = Arcs(sources, dests - gather(room.starts, owners), labels.clamp(min=0), src_arcs + index.num_arcs)

    structure, labels, arc_map = wired(room.state_splits, index._structure.batched, outer, inner)
    index_map = arc_map.masked_fill(arc_map >= index.num_arcs, -1)
    src_map = (arc_map - index.num_arcs).clamp_(min=-1)
    result = carry(structure, labels, Origin(src, src_map), Origin(index, index_map))
    return (result, index_map.clone(), src_map.clone()) if ret_arc_map else result
