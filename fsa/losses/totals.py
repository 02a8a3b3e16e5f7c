"""The total score of graphs intersected with a network's output."""

from torch import Tensor

from fsa.core.dense import Lengths, NetworkOutput
from fsa.core.fsa import Fsa
from fsa.losses.traced import loss_input, totals_of
from ragged.arguments import checked


@checked
def dense_tot_scores(
    graphs: Fsa,
    dense: NetworkOutput,
    lengths: Lengths | None = None,
    *,
    log_semiring: bool = True,
    a_to_b_map: Tensor | None = None,
) -> Tensor:
    """[utterance] the float64 total of the paths through its graph that read one label at each frame.

    A path scores its arcs, plus the network's output for each label that it reads. The total is their log-sum, or
    without `log_semiring` their maximum. No lattice is built, and time is O(frames * arcs). Gradients reach the frames
    and `graphs.scores`, and are differentiable in turn.

    `dense` is the output in any form: a padded [utterance][frame][class] tensor, with its `lengths` as a tensor or a
    list; those two as a pair; a RaggedTensor [utterance][frame] of class vectors; a list of [frame][class] tensors or
    NumPy arrays; or a DenseFsaVec. `graphs` has one graph for each utterance, or one for all; or with `a_to_b_map`,
    graph i reads utterance `a_to_b_map[i]` and there is a total for each graph.

    With no path the total is -inf and the gradient zero. NaN or +inf, in the graph's scores or in a class that it uses,
    makes that utterance's total NaN.

    >>> import torch, fsa
    >>> coin_tosses = torch.full((1, 3, 2), 0.5).log()
    >>> dense_tot_scores(fsa.ctc_graph([[1]]), coin_tosses, [3]).exp()  # Six of the eight.
    tensor([0.7500], dtype=torch.float64)
    """
    return totals_of(graphs, loss_input(dense, "dense", lengths), ("graphs", "dense"), a_to_b_map, log_semiring)
