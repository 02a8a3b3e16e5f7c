"""Graphs laid out for sums over frames: the columns, nodes and matrices of cuda/losses/layout.h."""

from typing import NamedTuple

import torch
from torch import Tensor

from fsa.core.properties import Survey
from fsa.core.structure import Structure
from ragged.indexes import empty_ints
from ragged.launch import kernel_enum, launch, words_in
from ragged.launch.streams import Kept, is_capturing

_ROOM = {each.name: int(each) for each in kernel_enum("LayoutRoom")}
_HEADER = words_in("LayoutHeader")


class NodeGraphs(NamedTuple):
    """It depends on structure and labels, and never on scores. The numbers are upper bounds for any one graph."""

    arena: Tensor
    labels: Tensor
    version: int  # Of `labels`.
    max_states: int
    max_arcs: int
    max_nodes: int
    max_columns: int
    max_label: int
    is_valid: bool


def _known(structure: Structure) -> dict[bool, Kept[NodeGraphs]]:
    return {}


def node_graphs_of(
    structure: Structure, labels: Tensor, survey: Survey | None, delayed: Tensor | None, with_matrices: bool
) -> NodeGraphs:
    """`delayed` marks the arcs that pay a delay penalty. With none, the result is kept until a label changes.

    A GPU is not asked whether one has: its kernels give NaN after an edit that left no trace. Nor is it asked for the
    sizes, if there is a `survey` of these labels that bounds them well.
    """
    if delayed is not None:
        return _laid_out(structure, labels, survey, delayed, with_matrices)
    known = structure.derived(_known)
    if with_matrices in known and _is_same(found := known[with_matrices].get(), labels):
        return found
    labels = labels.clone() if labels.is_cpu else labels
    found = _laid_out(structure, labels, survey, None, with_matrices)
    if not is_capturing():
        known[with_matrices] = Kept(found, structure.device)
    return found


def _is_same(known: NodeGraphs, labels: Tensor) -> bool:
    if labels.is_cpu:
        return torch.equal(known.labels, labels)
    return known.labels is labels and known.version == labels._version


def _laid_out(
    structure: Structure, labels: Tensor, survey: Survey | None, delayed: Tensor | None, with_matrices: bool
) -> NodeGraphs:
    device, count, states, arcs = structure.device, structure.num_fsas, structure.num_states, structure.num_arcs
    per_arc = _ROOM["PER_ARC" if with_matrices else "PLAIN_PER_ARC"]
    arena = empty_ints((_HEADER + _ROOM["PER_GRAPH"]) * count + _ROOM["PER_STATE"] * states + per_arc * arcs, device)
    launch(
        "LayOutGraphs",
        device,
        count,
        graphs=structure.graphs,
        labels=labels,
        delayed=None if delayed is None else delayed.contiguous().view(torch.uint8),
        with_matrices=with_matrices,
        arena=arena,
        scratch=empty_ints(_ROOM["SCRATCH_PER_ITEM"] * (count + states + arcs), device),
    )
    version = 0 if labels.is_cpu else labels._version
    if labels.is_cpu or survey is None or (count == 1 and survey.max_odd_arcs > survey.max_states):
        headers = arena[: _HEADER * count].tolist()
        states, arcs, nodes, columns, max_label = (max(headers[i::_HEADER], default=0) for i in range(2, 7))
        return NodeGraphs(arena, labels, version, states, arcs, nodes, columns, max_label, all(headers[7::_HEADER]))
    variants, max_label = 1 if delayed is None else 2, max(survey.max_labels, default=0)
    states, arcs, nodes = survey.max_states, survey.max_arcs, survey.max_states + survey.max_odd_arcs
    columns = min(nodes, max_label + 1) + 1
    return NodeGraphs(arena, labels, version, states, arcs, variants * nodes, variants * columns, max_label, True)
