"""The total score of graphs intersected with a network's output."""

from torch import Tensor

from fsa.core.dense import Lengths, NetworkOutput, as_dense
from fsa.core.fsa import Fsa
from fsa.losses.forward_backward import log_totals
from fsa.losses.viterbi import best_totals
from fsa.search.utterances import Utterances
from ragged.launch import eager


@eager
def dense_tot_scores(
    graphs: Fsa,
    dense: NetworkOutput,
    lengths: Lengths | None = None,
    *,
    log_semiring: bool = True,
    a_to_b_map: Tensor | None = None,
) -> Tensor:
    """[utterance] the float64 total of the paths through its graph that read one label at each frame.

    This is `intersect_dense` with no beam and then `get_tot_scores`, but it builds no lattice: time is
    O(frames * arcs). `dense` is a DenseFsaVec, a `(log_probs, lengths)` pair or a RaggedTensor. There is
    one graph for each utterance, or one for all; or with `a_to_b_map`, graph i reads utterance
    `a_to_b_map[i]` and there is a total for each graph. Gradients reach the frames and `graphs.scores`.

    With no path the total is -inf and the gradient zero. NaN or +inf, in the graph's scores or in a class
    that it uses, makes that utterance's total NaN.

    >>> import torch, fsa
    >>> coin_tosses = torch.full((1, 3, 2), 0.5).log()
    >>> dense_tot_scores(fsa.ctc_graph([[1]]), (coin_tosses, [3])).exp()  # Six of the eight.
    tensor([0.7500], dtype=torch.float64)
    """
    utterances = Utterances(graphs, as_dense(dense, "dense", lengths), a_to_b_map, names=("graphs", "dense"))
    return log_totals(utterances) if log_semiring else best_totals(utterances)
