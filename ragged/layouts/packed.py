"""torch's PackedSequence: the first element of every row, then the second, ..., with the longest rows first."""

import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence

from ragged.indexes import check_range, count_up, gather, inverse, ranges, splits_from_sizes, true_positions, zero_ints
from ragged.ops.join import check_same_axes
from ragged.shape import RaggedShape, shape_from_lengths


def _count_above(sizes: Tensor, limit: int) -> Tensor:
    """[n < limit] how many of `sizes`, which descend, exceed n. This turns lengths into batch sizes, and back."""
    return len(sizes) - torch.searchsorted(sizes.flip(0), count_up(limit, sizes.device), right=True, out_int32=True)


def _packed_positions(shape: RaggedShape, ranks: Tensor, batch_sizes: Tensor) -> Tensor:
    """Where each element stands in the packed data, given each row's place in the order of length."""
    splits, total = shape.row_splits(1), shape.numel()
    steps = ranges(splits, total, zero_ints(shape.dim0, shape.device), 1)
    return gather(splits_from_sizes(batch_sizes)[0], steps) + ranges(splits, total, ranks, 0)


def _ranks_of_rows(shape: RaggedShape, unsorted_indices: Tensor) -> Tensor:
    """[row] -> its place in the packed order. The indices count only rows that have elements."""
    return gather(unsorted_indices.int(), inverse(true_positions(shape.row_lengths() > 0), shape.dim0))


def pack(shape: RaggedShape, values: Tensor) -> PackedSequence:
    lengths = shape.row_lengths()
    lengths, order = lengths[lengths > 0].sort(descending=True, stable=True)
    batch_sizes, unsorted = _count_above(lengths, shape.max_size(1)), order.argsort()
    positions = _packed_positions(shape, _ranks_of_rows(shape, unsorted), batch_sizes)
    return PackedSequence(gather(values, inverse(positions, len(positions))), batch_sizes.cpu().long(), order, unsorted)


def unpack(packed: PackedSequence, like: RaggedShape | None) -> tuple[RaggedShape, Tensor]:
    device = packed.data.device
    batch_sizes = packed.batch_sizes.to(device, torch.int32)
    count = int(packed.batch_sizes[0]) if len(batch_sizes) else 0
    unsorted = count_up(count, device) if packed.unsorted_indices is None else packed.unsorted_indices.to(device)
    check_range(unsorted, count, "unsorted_indices", lowest=0)
    lengths = _count_above(batch_sizes, count)[unsorted]
    shape = shape_from_lengths(lengths, "lengths")
    if shape.numel() != len(packed.data):
        raise ValueError(f"batch_sizes add up to {shape.numel()}, but the packed data has {len(packed.data)} elements")
    if like is not None:
        wanted = like.row_lengths()
        nonempty = shape_from_lengths(wanted[wanted > 0], "like")
        check_same_axes(nonempty, shape, 2, "`like`, without its empty rows,", "the packed sequence")
        shape = like
    return shape, gather(packed.data, _packed_positions(shape, _ranks_of_rows(shape, unsorted), batch_sizes))
