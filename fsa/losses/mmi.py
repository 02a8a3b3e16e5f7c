"""Lattice-free maximum mutual information."""

import math

from torch import Tensor

from fsa.core.dense import Lengths, NetworkOutput
from fsa.core.fsa import Fsa
from fsa.losses.reduction import check_reduction, reduced
from fsa.losses.traced import loss_input, totals_of
from ragged.arguments import checked


@checked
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
    """The lattice-free MMI loss: `den_scale` times the total of `den_graph`, less that of each of `num_graphs`.

    They come from `denominator_graph` and `numerator_graphs`. `dense` and `lengths` are the network's output in any
    form, as for `dense_tot_scores`. `reduction` is "sum", "mean" or "none", over utterances. The result is float32, or
    float64 if the network's output is. An utterance with no path through either graph has a zero gradient, and a loss
    of inf, or 0 with `zero_infinity`.

    >>> import fsa, torch
    >>> topology = fsa.Topology("ctc", max_token=1)
    >>> graphs = fsa.numerator_graphs([[1]], topology), fsa.denominator_graph(topology)
    >>> mmi_loss(*graphs, torch.zeros(1, 3, 2), [3])  # Six of the eight sequences say it.
    tensor(0.2877)
    """
    check_reduction(reduction)
    if not math.isfinite(den_scale):
        raise ValueError(f"den_scale must be finite, not {den_scale}")
    dense = loss_input(dense, "dense", lengths)
    dense = dense._reading(dense._log_probs)  # The two gradients nearly cancel, which half precision cannot bear.
    numerators = totals_of(num_graphs, dense, ("num_graphs", "dense"))
    denominators = totals_of(den_graph, dense, ("den_graph", "dense"))
    no_path = numerators.minimum(denominators) == -math.inf  # Not where either is NaN.
    losses = (den_scale * denominators - numerators).masked_fill(no_path, math.inf)
    return reduced(losses, reduction, zero_infinity).to(dense._output.dtype)
