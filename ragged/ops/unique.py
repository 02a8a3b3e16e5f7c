"""Telling equal rows, and equal values within rows, from different ones."""

import torch
from torch import Tensor

from ragged.indexes import count_up, gather, ranges, splits_from_sizes, true_positions
from ragged.ops.sort import sort_rows


def _ranks(keys: Tensor) -> Tensor:
    return keys.unique(return_inverse=True)[1]


def rank_elements(values: Tensor) -> Tensor:
    """Numbers from 0 that order as the elements do, and are equal only where they are."""
    values = torch.view_as_real(values.resolve_conj()) if values.is_complex() else values
    if values.ndim == 1:
        return _ranks(values)
    return rank_rows(count_up(len(values) + 1, values.device) * values.shape[1:].numel(), _ranks(values.flatten()))


def rank_rows(splits: Tensor, ranks: Tensor) -> Tensor:
    """The same for rows, given their elements' ranks: shorter rows first, and then as in a dictionary.

    Each round replaces neighbouring elements by the rank of the pair, so the work halves every time.
    """
    lengths = sizes = splits.diff()
    if len(lengths) == 0:
        return lengths.long()
    base = len(ranks) + 1
    for _ in range((int(lengths.max()) - 1).bit_length()):
        halves, total = splits_from_sizes((sizes + 1) // 2)
        left = ranges(halves, total, splits, 2)
        right = torch.where(left + 1 < ranges(halves, total, splits[1:], 0), left + 1, -1)
        splits, sizes, ranks = halves, halves.diff(), _ranks(gather(ranks, left) * base + gather(ranks, right))
    return _ranks(lengths.long() * base + gather(ranks, torch.where(sizes > 0, splits[:-1], -1)))


def first_of_each(splits: Tensor, keys: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The distinct keys of each row, in order: their row splits, first positions and counts."""
    keys, order = sort_rows(splits, keys, descending=False)
    is_first = torch.ones(len(keys) + 1, dtype=torch.bool, device=keys.device)  # The last marks the end.
    is_first[1:-1] = keys[1:] != keys[:-1]
    is_first[splits] = True
    firsts = true_positions(is_first)
    return torch.searchsorted(firsts, splits, out_int32=True), gather(order, firsts[:-1]), firsts.diff()
