"""Guessing the scores of some hypotheses from those of others with the same recent tokens."""

import torch
from torch import Tensor

from ragged import RaggedTensor
from ragged.indexes import MAX_ELEMENTS, as_ints, check_same_device, gather
from ragged.launch import eager
from ragged.ops.unique import rank_elements


@eager
def get_best_matching_stats(
    tokens: RaggedTensor, scores: Tensor, counts: Tensor, eos: int, min_token: int, max_token: int, max_order: int
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """For each token, statistics of the scored tokens that share its longest history.

    `tokens` is [sentence][token] or [utterance][sentence][token], with `eos` ending each sentence. A history runs
    on into the utterance's earlier sentences, and then meets one more `eos`. `counts` is 1 where `scores` is known,
    and otherwise both are 0. Returns the mean, the variance, the number of scores behind them, and the history's
    length: at most `max_order`, which is also what a match back to the start of the sentence gives. With no match,
    the mean and variance are the whole utterance's, and the other two are 0.

    All four are [token]. Every token lies from `min_token` to `max_token`.
    """
    if not isinstance(tokens, RaggedTensor) or tokens.num_axes not in (2, 3):
        raise ValueError("tokens must be a RaggedTensor with 2 or 3 axes")
    values, counts, shape = as_ints(tokens.values, "tokens"), as_ints(counts, "counts"), tokens.shape
    check_same_device(tokens=tokens.device, scores=scores.device, counts=counts.device)
    if not values.shape == scores.shape == counts.shape:
        raise ValueError(f"scores and counts need an entry for each of {len(values)} tokens")
    if not (scores.is_floating_point() and scores.isfinite().all()):
        raise ValueError("scores must be finite floats, for their mean and variance to exist")
    if not (0 <= max_order <= MAX_ELEMENTS and abs(eos) <= MAX_ELEMENTS):
        raise ValueError(f"max_order must be 0 or more, and it and eos must fit 32 bits; not {max_order} and {eos}")
    if not all(min_token <= token <= max_token for token in [eos, *map(int, values.aminmax() if len(values) else ())]):
        raise ValueError(f"eos and the tokens must be from min_token={min_token} to max_token={max_token}")
    positions = torch.arange(len(values), device=values.device)
    sentences = shape.row_ids(-1)
    utterances = gather(shape.row_ids(1), sentences) if tokens.num_axes == 3 else torch.zeros_like(sentences)
    moments = torch.stack([counts.double(), scores.double(), scores.double() ** 2, torch.ones_like(scores).double()], 1)

    def pooled(groups: Tensor, members: Tensor) -> Tensor:
        return moments.new_zeros(moments.shape).index_add_(0, groups, moments[members])[groups]

    # Groups of tokens with one history are split by one more token, while they hold two tokens and a score.
    groups, members, ranks = (
        rank_elements(utterances),
        positions,
        rank_elements(torch.cat([values, values.new_tensor([eos])])),
    )
    offsets = positions - torch.searchsorted(utterances, utterances)
    found, orders, order = pooled(groups, members), torch.zeros_like(values), 0
    while len(members):
        has_more = order <= offsets[members] + 1
        members = members[has_more]
        earlier = torch.where(order > offsets[members], ranks[-1], ranks[members - order])
        groups = rank_elements(groups[has_more] * len(ranks) + earlier)
        sums, order = pooled(groups, members), order + 1
        matched = (sums[:, 0] > 0) & (sums[:, 3] > 1)
        groups, members = groups[matched], members[matched]
        found[members], orders[members] = sums[matched], order
    mean = found[:, 1] / found[:, 0].clamp(min=1)
    variance = (found[:, 2] / found[:, 0].clamp(min=1) - mean**2).clamp(min=0)
    whole = orders > positions - gather(shape.row_splits(-1), sentences)
    counted = found[:, 0].int() * (orders > 0)
    return (
        mean.to(scores.dtype),
        variance.to(scores.dtype),
        counted,
        orders.clamp(max=max_order).masked_fill(whole, max_order),
    )
