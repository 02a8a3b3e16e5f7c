"""Edit distance, as the best path through the intersection of two graphs."""

from collections.abc import Sequence

import torch
from torch import Tensor

from fsa.algorithms.intersect import intersect_device
from fsa.algorithms.rewire import Arcs, wired
from fsa.algorithms.self_loops import remove_epsilon_self_loops
from fsa.algorithms.shortest_path import shortest_path
from fsa.core.fsa import Fsa, assemble
from fsa.graphs.linear import label_rows, linear_fsa
from ragged import RaggedTensor
from ragged.indexes import as_ints, check_range, gather, true_positions
from ragged.launch import eager

# An edit moves both graphs, so each pays half. The attribute, named as in k2, holds what an arc pays beyond that.
_HALF_EDIT = -0.5
_OFFSET = "__ins_del_score_offset_internal_attr_"


@eager
def levenshtein_graph(
    symbols: Sequence[Sequence[int]] | RaggedTensor,
    ins_del_score: float = -0.501,
    device: torch.device | str | None = None,
) -> Fsa:
    """A batch of graphs for `levenshtein_alignment`, on `device`, from rows of `symbols` above 0.

    At each position, a graph may stay, skip its symbol or match it. An `ins_del_score` just below -0.5 breaks ties in
    favour of substitutions.
    """
    rows, _ = label_rows(symbols, device, "symbols")
    if (rows.values <= 0).any():
        raise ValueError(f"symbols must be 1 or more, but one is {rows.values.min()}")
    chain = linear_fsa(rows if len(symbols) else rows[:0])
    sources, dests, inner = chain._structure.sources(), chain._structure.dests, true_positions(chain.labels > 0)
    kinds = torch.arange(chain.num_arcs, dtype=torch.int32, device=chain.device) * 3  # Stay, skip, match.
    structure, labels, kinds = wired(
        chain._structure.state_splits,
        True,
        Arcs(sources, dests - 1, 0, kinds),
        Arcs(sources[inner], dests[inner], 0, kinds[inner] + 1),
        Arcs(sources, dests, chain.labels, kinds + 2),
    )
    scores = torch.tensor([ins_del_score, _HALF_EDIT, 0], dtype=torch.float32, device=chain.device)[kinds % 3]
    stays = kinds % 3 == 0
    per_arc = {
        "scores": scores,
        "aux_labels": gather(chain.labels, kinds // 3).masked_fill_(stays, 0),
        _OFFSET: (scores - _HALF_EDIT).masked_fill_(~stays, 0),
    }
    return assemble(structure, labels, per_arc, {})


@eager
def levenshtein_alignment(refs: Fsa, hyps: Fsa, hyp_to_ref_map: Tensor, sorted_match_ref: bool = False) -> Fsa:
    """For each `hyps[i]`, a chain of its edits and matches against `refs[hyp_to_ref_map[i]]`.

    Both inputs come from `levenshtein_graph`. A chain's total is minus the edit distance. Its `ref_labels` and
    `hyp_labels` hold the symbols, with 0 for an insertion or a deletion. As in k2, `hyps.aux_labels` is renamed
    `hyp_labels` in place. `sorted_match_ref` makes no difference.
    """
    if hasattr(hyps, "aux_labels") and hyps is not refs:
        hyps.rename_tensor_attribute_("aux_labels", "hyp_labels")
    elif hyps is refs:
        hyps = hyps.clone().rename_tensor_attribute_("aux_labels", "hyp_labels")
    if not (hasattr(refs, "aux_labels") and hasattr(hyps, "hyp_labels") and hasattr(refs, _OFFSET)):
        raise ValueError("refs and hyps must come from levenshtein_graph")
    hyp_to_ref_map = as_ints(hyp_to_ref_map, "hyp_to_ref_map")
    if len(hyp_to_ref_map) != (count := hyps._structure.num_fsas):
        raise ValueError(f"hyp_to_ref_map needs an entry for each of {count} hyps, but has {len(hyp_to_ref_map)}")
    check_range(hyp_to_ref_map, refs._structure.num_fsas, "hyp_to_ref_map", lowest=0)
    alignment = shortest_path(remove_epsilon_self_loops(intersect_device(refs, hyps, hyp_to_ref_map)))
    alignment.rename_tensor_attribute_("aux_labels", "ref_labels")
    alignment.scores = alignment.scores - getattr(alignment, _OFFSET)
    return alignment
