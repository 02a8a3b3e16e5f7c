"""The CTC loss, over any graph."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from fsa.core.dense import Lengths, NetworkOutput
from fsa.core.fsa import Fsa
from fsa.losses.formats import result_dtype
from fsa.losses.reduction import check_reduction, checked_delay_penalty, reduced
from fsa.losses.traced import loss_input, totals_of
from fsa.search.utterances import checked_beam
from ragged.arguments import checked
from ragged.indexes import uploaded


@checked
def ctc_loss(
    decoding_graph: Fsa,
    dense_fsa_vec: NetworkOutput,
    output_beam: float = 10,
    delay_penalty: float = 0.0,
    reduction: str = "sum",
    use_double_scores: bool = True,
    target_lengths: Tensor | Sequence[int] | float | None = None,
    *,
    lengths: Lengths | None = None,
    zero_infinity: bool = False,
) -> Tensor:
    """The CTC loss over any graphs: minus `dense_tot_scores`. It is float32, or float64 if the network's output is.

    `decoding_graph` has a graph for each utterance, as from `ctc_graph`. `dense_fsa_vec` and `lengths` are the
    network's log-probabilities in any form, as for `dense_tot_scores`. `reduction` is "sum", "none" or "mean", which
    divides each loss by its entry of `target_lengths`, or by 1 if that is 0, and averages. An utterance with no path
    has a zero gradient, and a loss of inf, or 0 with `zero_infinity`. The total is exact, so `output_beam` and
    `use_double_scores` change nothing.

    A positive `delay_penalty` favours early tokens: one that begins at frame t of T gains `delay_penalty * (T // 2 -
    t)`. Tokens begin on the arcs that are neither blank nor marked in the graph's `_is_repeat_token_`; or, if it has no
    such attribute, on those with an aux label.

    >>> import fsa
    >>> coin_tosses = torch.full((1, 3, 2), 0.5).log()  # [utterance][frame][class]
    >>> ctc_loss(fsa.ctc_graph([[1]]), coin_tosses, lengths=[3])  # -log(6 / 8)
    tensor(0.2877)
    """
    check_reduction(reduction)
    checked_beam(output_beam, "output_beam")
    delay_penalty = checked_delay_penalty(delay_penalty)
    if reduction == "mean" and target_lengths is None:
        raise ValueError("the reduction 'mean' needs target_lengths")
    dense, names = loss_input(dense_fsa_vec, "dense_fsa_vec", lengths), ("decoding_graph", "dense_fsa_vec")
    delayed, dtype = _token_starts(decoding_graph) if delay_penalty else None, result_dtype(dense._output)
    if reduction == "sum" and not zero_infinity:
        return totals_of(decoding_graph, dense, names, None, True, delayed, delay_penalty, dtype)
    losses = -totals_of(decoding_graph, dense, names, None, True, delayed, delay_penalty)
    if reduction == "mean" and target_lengths is not None:
        losses = losses / uploaded(_divisors(target_lengths, len(losses)), losses.device)
    return reduced(losses, reduction, zero_infinity).to(dtype)


def _divisors(target_lengths: Tensor | Sequence[int] | float, count: int) -> Tensor:
    """As in k2, the lengths need not be whole, and one may serve for all. Unseen, a negative one gives NaN."""
    device = target_lengths.device if isinstance(target_lengths, Tensor) and target_lengths.is_cuda else "cpu"
    try:
        lengths = torch.as_tensor(target_lengths, dtype=torch.float64, device=device)
    except (TypeError, ValueError) as error:
        raise TypeError(f"target_lengths must be a tensor or a list of numbers: {error}") from error
    if lengths.shape not in ((), (1,), (count,)):
        raise ValueError(f"target_lengths needs an entry for each of {count} utterances, not {list(lengths.shape)}")
    if lengths.is_cuda or is_dynamo_compiling():
        lengths = lengths.masked_fill(lengths < 0, math.nan)
    elif not (lengths >= 0).all():
        raise ValueError(f"target_lengths must be 0 or more, but one is {lengths.min()}")
    return lengths.masked_fill(lengths == 0, 1)


def _token_starts(graph: Fsa) -> Tensor:
    """[arc] whether it reads the first frame of a token."""
    name = "_is_repeat_token_" if hasattr(graph, "_is_repeat_token_") else "aux_labels"
    marks = getattr(graph, name, None)
    if not isinstance(marks, Tensor) or marks.ndim != 1:
        raise ValueError(
            "delay_penalty needs decoding_graph to have _is_repeat_token_, or else aux_labels, with one value to an arc"
        )
    return marks > 0 if name == "aux_labels" else (marks == 0) & (graph.labels != getattr(graph, "blank", 0))


class CtcLoss(torch.nn.Module):
    """The CTC loss as a module. Its options are those of `ctc_loss`."""

    @checked
    def __init__(
        self,
        output_beam: float = 10,
        reduction: str = "sum",
        use_double_scores: bool = True,
        *,
        zero_infinity: bool = False,
    ) -> None:
        super().__init__()
        check_reduction(reduction)
        self.output_beam, self.reduction = output_beam, reduction
        self.use_double_scores, self.zero_infinity = use_double_scores, zero_infinity

    def forward(
        self,
        decoding_graph: Fsa,
        dense_fsa_vec: NetworkOutput,
        delay_penalty: float = 0.0,
        target_lengths: Tensor | Sequence[int] | float | None = None,
        *,
        lengths: Lengths | None = None,
    ) -> Tensor:
        """The loss of a batch, with arguments as for `ctc_loss`."""
        options = self.output_beam, delay_penalty, self.reduction, self.use_double_scores, target_lengths
        return ctc_loss(decoding_graph, dense_fsa_vec, *options, lengths=lengths, zero_infinity=self.zero_infinity)
