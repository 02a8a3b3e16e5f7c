"""Graphs laid out for forward-backward: the columns, nodes and matrices of cuda/losses/forward_backward.h."""

from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from fsa.core.fsa import Fsa
from fsa.core.structure import Structure
from ragged.indexes import MAX_ELEMENTS, count_up, empty_ints, gather, splits_from_ids, zero_ints
from ragged.launch import launch


class NodeGraphs(NamedTuple):
    """It depends on structure and labels, and never on scores."""

    arguments: dict[str, Any]  # The kernels' `NodeGraphs`.
    columns: dict[str, Tensor]  # The kernels' `Segments` has these.
    entering_arcs: Tensor  # [position] -> arc
    leaving_arcs: Tensor
    sizes: np.ndarray  # [graph] its states, arcs, nodes and columns, as int64


_KNOWN: WeakKeyDictionary[Structure, tuple[Tensor, NodeGraphs]] = WeakKeyDictionary()


def node_graphs_of(graphs: Fsa, delayed: Tensor | None) -> NodeGraphs:
    """`delayed` marks the arcs that pay a delay penalty. With none, the result is kept until a label changes."""
    structure, labels = graphs._structure, graphs.labels
    if delayed is not None:
        return _laid_out(structure, labels, delayed)
    known = _KNOWN.get(structure)
    if known is None or not torch.equal(known[0], labels):
        known = _KNOWN[structure] = labels.clone(), _laid_out(structure, labels, None)
    return known[1]


def _laid_out(structure: Structure, labels: Tensor, delayed: Tensor | None) -> NodeGraphs:
    arc_keys = labels.long().add_(1).clamp_(0, MAX_ELEMENTS).mul_(2)  # Within 32 bits, whatever was edited.
    if delayed is not None:
        arc_keys += delayed & (labels >= 0)
    state_splits, num_graphs = structure.state_splits, structure.num_fsas
    graph_of_arcs = structure.fsa_of_arcs()
    first_states, arc_splits = gather(state_splits, graph_of_arcs), gather(structure.arc_splits, state_splits)
    node_states, node_keys, arc_nodes = _nodes(structure.num_states, first_states + structure.dests, arc_keys)
    graph_of_nodes = gather(structure.fsa_of_states(), node_states)
    column_graphs, column_keys, node_columns = _distinct_pairs(graph_of_nodes, node_keys)
    node_splits, column_splits = splits_from_ids(graph_of_nodes, num_graphs), splits_from_ids(column_graphs, num_graphs)

    # From here on, everything is numbered within its graph.
    sources = structure.sources() - first_states
    arc_nodes = arc_nodes - gather(node_splits, graph_of_arcs)
    node_states = node_states - gather(state_splits, graph_of_nodes)
    entering, entering_arcs = _jagged(node_splits, len(node_states), arc_splits, arc_nodes, sources)
    leaving, leaving_arcs = _jagged(state_splits, structure.num_states, arc_splits, sources, arc_nodes)
    if len(node_states) > structure.num_states:
        nodes = count_up(len(node_states), structure.device) - gather(node_splits, graph_of_nodes)
        merging = _jagged(state_splits, structure.num_states, node_splits, node_states, nodes)[0]
    else:
        zeros = torch.zeros_like(state_splits)
        merging = dict.fromkeys(entering) | {"row_splits": zeros, "entry_splits": zeros, "diagonals": zeros}
    arguments = {
        "entering": entering,
        "merging": merging,
        "leaving": leaving,
        "node_states": node_states,
        "node_columns": node_columns - gather(column_splits, graph_of_nodes),
        "arc_sources": sources,
        "arc_nodes": arc_nodes,
    }
    columns = {"column_splits": column_splits, "column_keys": column_keys.int()}
    splits = torch.stack([state_splits, arc_splits, node_splits, column_splits], dim=1).cpu().numpy()
    return NodeGraphs(arguments, columns, entering_arcs, leaving_arcs, np.diff(splits.astype(np.int64), axis=0))


def _nodes(num_states: int, dests: Tensor, arc_keys: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each node's state and key, in order, and each arc's node. A state that no arc enters has one, of key 0."""
    states = count_up(num_states, dests.device)
    state_keys = arc_keys.new_zeros(num_states).scatter_(0, dests.long(), arc_keys)
    if torch.equal(gather(state_keys, dests), arc_keys):
        return states, state_keys, dests
    node_states, node_keys, nodes = _distinct_pairs(torch.cat([dests, states]), torch.cat([arc_keys, state_keys]))
    return node_states, node_keys, nodes[: len(dests)]


def _distinct_pairs(owners: Tensor, keys: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The two halves of the distinct pairs, in order, and where each given pair is among them."""
    pairs, places = torch.unique(keys.add(owners, alpha=1 << 32), return_inverse=True)
    return (pairs >> 32).int(), pairs & 0xFFFFFFFF, places.int()


def _jagged(
    row_splits: Tensor, num_rows: int, entry_splits: Tensor, row_of: Tensor, source_of: Tensor
) -> tuple[dict[str, Any], Tensor]:
    """The kernels' `Jagged`, and the entry at each of its positions."""
    device, num_graphs, num_entries = row_of.device, len(row_splits) - 1, len(row_of)
    entries = empty_ints(num_entries, device)
    jagged = {
        "row_splits": row_splits,
        "entry_splits": entry_splits,
        "rows": empty_ints(num_rows, device),
        "lengths": empty_ints(num_rows, device),
        "diagonals": zero_ints(num_entries + num_graphs, device),
        "sources": empty_ints(num_entries, device),
    }
    launch(
        "LayOutJagged",
        device,
        num_graphs,
        out=jagged,
        row_of=row_of,
        source_of=source_of,
        entries=entries,
        row_scratch=zero_ints(num_rows, device),
        length_scratch=zero_ints(num_entries + num_graphs, device),
        entry_scratch=empty_ints(num_entries, device),
    )
    return jagged, entries
