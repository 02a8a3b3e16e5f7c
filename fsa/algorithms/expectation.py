"""Expectations over the paths of acyclic automata, each path as likely as the exponential of its score."""

import math

from torch import Tensor

from fsa.core.fsa import Fsa
from ragged.indexes import check_same_device, gather
from ragged.launch import eager
from ragged.ops.reduce import sum_rows


@eager
def expected_cost(fsas: Fsa, costs: Tensor, use_double_scores: bool = True) -> Tensor:
    """[fsa] the expected sum of `costs`, one for each arc, along a path of the acyclic `fsas`; 0 where there is none.

    A path's probability is in proportion to exp(its score). Gradients reach the scores and the costs. The result is
    float64, or without `use_double_scores` float32.
    """
    if not isinstance(costs, Tensor) or costs.shape != (fsas.num_arcs,):
        found = list(costs.shape) if isinstance(costs, Tensor) else type(costs)
        raise ValueError(f"costs must be a tensor with one number for each of {fsas.num_arcs} arcs, not {found}")
    check_same_device(fsas=fsas.device, costs=costs.device)
    log_posts = fsas.get_arc_post(use_double_scores=True, log_semiring=True)
    shares = log_posts.exp() * costs.masked_fill(log_posts == -math.inf, 0)
    totals = sum_rows(fsas._structure.fsa_arc_splits(), shares)
    return totals if use_double_scores else totals.float()


@eager
def entropy(fsas: Fsa, use_double_scores: bool = True) -> Tensor:
    """[fsa] the entropy, in nats, of the choice of a path of the acyclic `fsas`; 0 where there is none.

    It is differentiable. Probabilities and `use_double_scores` are as for `expected_cost`.
    """
    # The sum of the entropies of each state's choice. No term is negative, so nothing cancels.
    structure = fsas._structure
    to_end = fsas.get_backward_scores(use_double_scores=True, log_semiring=True)
    surprises = gather(to_end, structure.sources()) - fsas.scores - gather(to_end, structure.batch_dests())
    return expected_cost(fsas, surprises, use_double_scores)
