"""Adding a few states and arcs to a large decoding graph, in the time of one copy."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from fsa.core.attributes import Origin, carry
from fsa.core.structure import Structure
from fsa.decoding.graph import DecodingGraph
from ragged import RaggedTensor
from ragged.indexes import check_size, count_up, gather, inverse, splits_from_sizes


def with_arcs(
    graph: DecodingGraph, num_new_states: int, sources: Tensor, dests: Tensor, originals: Tensor, labels: Tensor
) -> tuple[DecodingGraph, Tensor]:
    """A copy of a graph on the CPU in which each state's new arcs follow its old ones, and where those now are.

    New states are numbered from the old final state, and the label -1 leads to the new one. The new arcs have the
    scores and outputs of their `originals`, or for -1 none.
    """
    old, old_final = graph.acceptor._structure, graph.acceptor._structure.num_states - 1
    check_size(old.num_arcs + len(sources), "arcs")
    sources, order = sources.sort(stable=True)
    places = gather(old.arc_splits, sources.clamp(max=old_final) + 1)  # [new arc] the old arc that it precedes

    def merged(old_column: Tensor, new_column: Tensor) -> Tensor:
        return torch.from_numpy(np.insert(old_column.numpy(), places.numpy(), new_column[order].numpy()))

    sizes = torch.cat([old.arc_splits.diff(), sources.new_zeros(num_new_states)])
    sizes.index_add_(0, sources, torch.ones_like(sources))
    all_labels, arc_map = merged(graph.acceptor.labels, labels), merged(count_up(old.num_arcs, old.device), originals)
    all_dests = merged(old.dests, dests).masked_fill_(all_labels == -1, old_final + num_new_states)
    structure = Structure.of(None, splits_from_sizes(sizes)[0], all_dests)
    assert isinstance(graph.outputs, RaggedTensor)
    lexicon_scores, boost_scores = (
        None if scores is None else gather(scores, arc_map) for scores in (graph.lexicon_scores, graph.boost_scores)
    )
    result = replace(
        graph,
        acceptor=carry(structure, all_labels, Origin(graph.acceptor, arc_map)),
        outputs=graph.outputs[arc_map],
        lexicon_scores=lexicon_scores,
        boost_scores=boost_scores,
    )
    positions = places + count_up(len(places), old.device)
    return result, gather(positions, inverse(order, len(order)))
