"""Giving attributes to bare arcs, through arc maps."""

from torch import Tensor

from fsa import (
    Fsa,
    RaggedTensor,
    create_fsa_vec,
    create_sparse,
    get_best_matching_stats,
    is_rand_equivalent,
    random_fsa,
    random_fsa_vec,
    to_dot,
    to_str,
    to_str_simple,
    to_tensor,
)
from fsa.core.arcs import RaggedArc
from fsa.core.attributes import Origin, carry
from k2.autograd_utils import phantom_set_scores_to
from ragged.indexes import as_ints, check_range


def _dressed(arcs: RaggedArc, *origins: Origin) -> Fsa:
    bare = Fsa(arcs)
    for origin in origins:
        if len(origin.arc_map) != bare.num_arcs:
            raise ValueError(f"the arc map needs an entry for each of {bare.num_arcs} arcs, not {len(origin.arc_map)}")
        entries = origin.arc_map.values if isinstance(origin.arc_map, RaggedTensor) else origin.arc_map
        check_range(entries, origin.fsa.num_arcs, "the arc map")
    result = carry(bare._structure, bare.labels, *origins)
    mapped, result.scores = result.scores, bare.scores
    phantom_set_scores_to(result, mapped)
    return result


def fsa_from_unary_function_tensor(src: Fsa, dest_arcs: RaggedArc, arc_map: Tensor) -> Fsa:
    return _dressed(dest_arcs, Origin(src, as_ints(arc_map, "arc_map")))


def fsa_from_unary_function_ragged(
    src: Fsa, dest_arcs: RaggedArc, arc_map: RaggedTensor, remove_filler: bool = True
) -> Fsa:
    arc_map = arc_map.with_values(as_ints(arc_map.values, "arc_map"))
    return _dressed(dest_arcs, Origin(src, arc_map, keep_fillers=not remove_filler))


def fsa_from_binary_function_tensor(
    a_fsa: Fsa, b_fsa: Fsa, dest_arcs: RaggedArc, a_arc_map: Tensor, b_arc_map: Tensor
) -> Fsa:
    a, b = Origin(a_fsa, as_ints(a_arc_map, "a_arc_map")), Origin(b_fsa, as_ints(b_arc_map, "b_arc_map"))
    return _dressed(dest_arcs, a, b)
