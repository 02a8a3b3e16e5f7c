"""Lattice-free maximum mutual information."""

import math

from torch import Tensor

from fsa.core.dense import Lengths, NetworkOutput, as_dense
from fsa.core.fsa import Fsa
from fsa.losses.forward_backward import log_totals
from fsa.losses.reduction import check_reduction, reduced
from fsa.search.utterances import Utterances
from ragged.launch import eager


@eager
def mmi_loss(
    num_graphs: Fsa,
    den_graph: Fsa,
    dense: NetworkOutput,
    lengths: Lengths | None = None,
    *,
    den_scale: float = 1.0,
    reduction: str = "sum",
    zero_infinity: bool = False,
) -> Tensor:
    """`den_scale` times the denominator's `dense_tot_scores`, less the numerator's, reduced over utterances.

    One denominator serves the whole batch. The result is float32, or float64 if the network's output is.
    An utterance with no path through either graph has a zero gradient, and a loss of inf, or 0 with
    `zero_infinity`.
    """
    check_reduction(reduction)
    if not math.isfinite(den_scale):
        raise ValueError(f"den_scale must be finite, not {den_scale}")
    dense = as_dense(dense, "dense", lengths)
    dense = dense._reading(dense._log_probs)  # The two gradients nearly cancel, which half precision cannot bear.
    numerators = log_totals(Utterances(num_graphs, dense, names=("num_graphs", "dense")))
    denominators = log_totals(Utterances(den_graph, dense, names=("den_graph", "dense")))
    no_path = numerators.minimum(denominators) == -math.inf  # Not where either is NaN.
    losses = (den_scale * denominators - numerators).masked_fill(no_path, math.inf)
    return reduced(losses, reduction, zero_infinity).to(dense._output.dtype)
