"""The distribution that graphs and a network's output put on sequences of labels: what it expects, and its paths."""

import math
import reprlib
from typing import Literal, overload

import torch
from torch import Tensor

from fsa.core.dense import DenseFsaVec, Lengths, NetworkOutput, as_dense, end_to_end
from fsa.core.fsa import Fsa
from fsa.losses.derivatives import log_totals, marginals, mean_costs
from fsa.losses.formats import check_floats
from fsa.losses.paths import frame_labels, path_scores
from fsa.losses.samples import sample_paths
from fsa.losses.viterbi import best_paths
from fsa.search.utterances import Utterances
from ragged import RaggedTensor
from ragged.arguments import checked_count
from ragged.indexes import check_same_device, splits_from_sizes, uploaded
from ragged.launch import eager
from ragged.shape import shape_of


def _utterances(graphs: Fsa, dense: DenseFsaVec) -> Utterances:
    return Utterances(graphs, dense, names=("graphs", "dense"), checks_labels=False)


def _alike(dense: DenseFsaVec, given: NetworkOutput, name: str) -> tuple[DenseFsaVec, Tensor]:
    """The same utterances, and a caller's other values for their frames, as two tensors of one layout."""
    is_padded = getattr(given, "ndim", None) == 3 and not isinstance(given, RaggedTensor)
    if is_padded and isinstance(given, Tensor) and given.shape == dense._output.shape and given.itemsize > 1:
        check_floats(given, name)
        check_same_device(**{"dense": dense.device, name: given.device})
        return dense, given
    other = as_dense(given, name, dense._segments[1] if is_padded else None)
    check_same_device(**{"dense": dense.device, name: other.device})
    sizes = [(each._segments[1], each._output.shape[2]) for each in (dense, other)]
    if sizes[0] != sizes[1] and (dense.dim0() or other.dim0()):
        described = [f"{classes} classes and the lengths {reprlib.repr(lengths)}" for lengths, classes in sizes]
        raise ValueError(f"{name} must be as large as dense, which has {described[0]}, but has {described[1]}")
    return end_to_end(dense), end_to_end(other)._output


def _per_arc(graphs: Fsa, values: Tensor | None, name: str) -> Tensor | None:
    if values is not None:
        check_floats(values, name)
        if values.shape != (graphs.num_arcs,):
            raise ValueError(f"{name} needs an entry for each of {graphs.num_arcs} arcs, not {list(values.shape)}")
        check_same_device(**{"graphs": graphs.device, name: values.device})
    return values


@eager
def dense_marginals(graphs: Fsa, dense: NetworkOutput, lengths: Lengths | None = None) -> RaggedTensor:
    """[utterance][frame], with values of [frame][class]: the probability that the path reads that class there.

    `graphs`, `dense` and `lengths` are as for `dense_tot_scores`, and a path's probability is in proportion to
    exp(its score). The result is float32, or float64 if the network's output is. It is zero for an utterance with no
    path. Gradients reach the frames and `graphs.scores`.

    >>> import fsa, torch
    >>> dense_marginals(fsa.ctc_graph([[1]]), torch.zeros(1, 2, 2), [2])[0].mul(3).round()  # Of 01, 10 and 11.
    tensor([[1., 2.],
            [1., 2.]])
    """
    frames = end_to_end(as_dense(dense, "dense", lengths))
    values = marginals(_utterances(graphs, frames._reading(frames._log_probs)))[0]
    return RaggedTensor(
        shape_of([uploaded(splits_from_sizes(frames._duration)[0], values.device)], len(values)), values
    )


@eager
def dense_entropy(graphs: Fsa, dense: NetworkOutput, lengths: Lengths | None = None) -> Tensor:
    """[utterance] the float64 entropy, in nats, of the choice of a path; 0 where there is none.

    `graphs`, `dense` and `lengths` are as for `dense_marginals`. Gradients reach the frames and `graphs.scores`.

    >>> import fsa, torch
    >>> dense_entropy(fsa.ctc_graph([[1]]), torch.zeros(1, 3, 2), [3]).exp().round()  # Six paths, all as likely.
    tensor([6.], dtype=torch.float64)
    """
    utterances = _utterances(graphs, as_dense(dense, "dense", lengths, may_wait=False))
    return 0 - mean_costs(utterances, None, None, 1.0, with_log_probs=True)[0]


@eager
def dense_expected_cost(
    graphs: Fsa,
    dense: NetworkOutput,
    costs: NetworkOutput | None = None,
    *,
    lengths: Lengths | None = None,
    arc_costs: Tensor | None = None,
) -> Tensor:
    """[utterance] the float64 expected cost of a path; 0 where there is none.

    `graphs`, `dense` and `lengths` are as for `dense_marginals`. A path pays `costs` for the class that it reads at
    each frame, and `arc_costs`, [arc], for each arc that it takes. Give either or both. `costs` has any form that
    `dense` may have, and a padded tensor needs no lengths of its own. Gradients reach the frames, `graphs.scores` and
    the costs.
    """
    if costs is None and arc_costs is None:
        raise TypeError("dense_expected_cost needs costs, arc_costs or both")
    frames, per_frame = as_dense(dense, "dense", lengths, may_wait=False), None
    if costs is not None:
        frames, per_frame = _alike(frames, costs, "costs")
    per_arc = _per_arc(graphs, arc_costs, "arc_costs")
    return mean_costs(_utterances(graphs, frames), per_frame, per_arc, 1.0, with_log_probs=False)[0]


@eager
def dense_kl_divergence(
    graphs: Fsa,
    dense: NetworkOutput,
    other: NetworkOutput,
    *,
    lengths: Lengths | None = None,
    other_scores: Tensor | None = None,
) -> Tensor:
    """[utterance] the float64 KL(p || q) between two distributions over the same paths; 0 where p has no path.

    p is that of `graphs`, `dense` and `lengths`, as for `dense_marginals`. q has `other` in place of `dense`, in any
    form that `costs` may have in `dense_expected_cost`; and `other_scores`, [arc], if given, in place of
    `graphs.scores`. Gradients reach both. Where q rules out a path of p, the result is inf and its gradient zero.
    """
    frames, rival = _alike(as_dense(dense, "dense", lengths, may_wait=False), other, "other")
    rival_graphs = graphs
    if (given := _per_arc(graphs, other_scores, "other_scores")) is not None:
        rival_graphs = graphs._with_scores(given if given.itemsize > 2 else given.float())
    means, totals = mean_costs(_utterances(graphs, frames), rival, rival_graphs.scores, -1.0, with_log_probs=True)
    rival_totals = log_totals(_utterances(rival_graphs, frames._reading(rival)), precise=True)
    is_infinite = (means == math.inf) & ~rival_totals.isnan()
    return (means + rival_totals).masked_fill(is_infinite, math.inf).masked_fill(totals == -math.inf, 0)


@eager
def dense_best_labels(graphs: Fsa, dense: NetworkOutput, lengths: Lengths | None = None) -> RaggedTensor:
    """int32 [utterance][frame] the label that the best path reads, zeros included.

    `graphs`, `dense` and `lengths` are as for `dense_tot_scores`, whose total with `log_semiring=False` is this path's
    differentiable score. An utterance with no path has an empty row. NaN or +inf is a ValueError.

    >>> import fsa, torch
    >>> dense_best_labels(fsa.ctc_graph([[1, 1]]), torch.zeros(1, 3, 2), [3]).tolist()
    [[1, 0, 1]]
    """
    utterances = Utterances(graphs, as_dense(dense, "dense", lengths), names=("graphs", "dense"))
    return frame_labels(utterances, *best_paths(utterances), 1)


@overload
def dense_sample(
    graphs: Fsa,
    dense: NetworkOutput,
    num_samples: int = 1,
    *,
    lengths: Lengths | None = None,
    generator: torch.Generator | None = None,
    return_log_probs: Literal[False] = False,
) -> RaggedTensor: ...
@overload
def dense_sample(
    graphs: Fsa,
    dense: NetworkOutput,
    num_samples: int = 1,
    *,
    lengths: Lengths | None = None,
    generator: torch.Generator | None = None,
    return_log_probs: Literal[True],
) -> tuple[RaggedTensor, Tensor]: ...
@eager
def dense_sample(
    graphs: Fsa,
    dense: NetworkOutput,
    num_samples: int = 1,
    *,
    lengths: Lengths | None = None,
    generator: torch.Generator | None = None,
    return_log_probs: bool = False,
) -> RaggedTensor | tuple[RaggedTensor, Tensor]:
    """int32 [utterance][sample][frame] the labels of `num_samples` independent random paths for each utterance.

    `graphs`, `dense` and `lengths` are as for `dense_marginals`. The randomness comes from `generator`, or else from
    torch's own. With `return_log_probs`, the paths' float64 log-probabilities follow, [utterance][sample], and their
    gradients reach the frames and `graphs.scores`. An utterance with no path has empty samples, of log-probability
    -inf. NaN or +inf is a ValueError.
    """
    count = checked_count(num_samples, "num_samples", lowest=0)
    utterances = _utterances(graphs, as_dense(dense, "dense", lengths))
    paths, totals = sample_paths(utterances, count, generator)
    rows = frame_labels(utterances, paths, totals, count)
    splits = torch.arange(utterances.count + 1, dtype=torch.int32, device=utterances.device) * count
    labels = RaggedTensor(shape_of([splits, rows.shape.row_splits(1)], len(rows.values)), rows.values)
    if not return_log_probs:
        return labels
    scores = path_scores(utterances, paths, count).view(utterances.count, count)
    log_probs = scores - log_totals(utterances, precise=True)[:, None]
    return labels, log_probs.masked_fill((totals == -math.inf)[:, None], -math.inf)
