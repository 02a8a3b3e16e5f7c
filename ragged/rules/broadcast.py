"""Lining up the operands of a pointwise function, so that each has an entry for every element or one for all."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ragged.indexes import check_same_device, count_up, gather, ranges
from ragged.methods.base import Base
from ragged.operators import is_traced
from ragged.ops.axes import with_ragged_axes
from ragged.ops.join import check_same_axes
from ragged.ops.reduce import spread
from ragged.shape import RaggedShape, layers_of, shape_of


def aligned(operands: Sequence[Any]) -> tuple[RaggedShape, list[Any]]:
    """The result's shape, and the operands with flat values in the place of ragged tensors and plain ones to match.

    Ragged operands line up from the left, so one may have only the leading axes of another.
    """
    ragged = [each for each in operands if isinstance(each, Base)]
    deepest = ragged[0]
    for each in ragged[1:]:
        deepest = each if each.num_axes > deepest.num_axes else deepest
    shape, ndim = deepest._shape, max([each.ndim for each in ragged]) - deepest.num_axes + 1
    flat = [
        _fitted_ragged(each, shape, ndim, each is ragged[0]) if isinstance(each, Base) else each for each in operands
    ]
    like = next(values for values, each in zip(flat, operands) if each is deepest)
    return shape, [
        fitted_plain(each, shape, like) if isinstance(each, Tensor) else values for values, each in zip(flat, operands)
    ]


def broadcast(operands: Sequence[Any], keeps_first: bool = False) -> tuple[RaggedShape, list[Any]]:
    """`aligned`, where a ragged axis may also have size 1 in every row, as `keepdim` or `x[:, :1]` leaves it.

    That depends on data, so a tracer does without. With `keeps_first`, the first operand is never the one to grow.
    """
    if is_traced():
        return aligned(operands)
    try:
        return aligned(operands)
    except ValueError:
        for full in [each for each in operands[: 1 if keeps_first else None] if isinstance(each, Base)]:
            grown = [_stretched(each, full._shape) if isinstance(each, Base) else each for each in operands]
            if all(new is not None or old is None for new, old in zip(grown, operands)):
                return aligned(grown)
        raise


def _stretched(operand: Base, shape: RaggedShape) -> Base | None:
    """The operand with the leading axes of `shape`, or None if it differs in more than axes of size 1."""
    own = operand._shape
    if own.num_axes > shape.num_axes or (own.dim0, own.device) != (shape.dim0, shape.device):
        return None
    sources = count_up(own.dim0, own.device)  # [element of the axis in `shape`] -> that in `own`
    for axis in range(1, own.num_axes):
        lengths, wanted = gather(own.row_lengths(axis), sources), shape.row_lengths(axis)
        is_same = torch.equal(lengths, wanted)
        if not (is_same or ((lengths == 1) | (lengths == wanted.clamp(max=1))).all()):
            return None
        starts = gather(own.row_splits(axis), sources)
        sources = ranges(shape.row_splits(axis), shape.tot_size(axis), starts, int(is_same))
    if own.num_axes < shape.num_axes:
        shape = shape_of(layers_of(shape)[: own.num_axes - 1], len(sources))
    return operand if own is shape else operand._of(shape, gather(operand._values, sources))


def spread_from(values: Tensor, shape: RaggedShape, axis: int, count: int) -> Tensor:
    """Repeat what each element of an axis has for all those under it, of which the last axis has `count`."""
    layers = layers_of(shape)
    for inner in range(axis, len(layers)):
        values = spread(values, layers[inner], layers[inner + 1].size(0) - 1 if inner + 1 < len(layers) else count)
    return values


def _fitted_ragged(operand: Base, shape: RaggedShape, ndim: int, is_first: bool) -> Tensor:
    own, values = operand._shape, operand._values
    if own is not shape:
        extra = min(shape.num_axes - own.num_axes, values.ndim - 1)  # Dense here, and ragged in the result.
        while extra and values.size(extra) == 1:  # As `keepdim` leaves them.
            values, extra = values.squeeze(extra), extra - 1
        own, values = with_ragged_axes(own, values, own.num_axes + extra)
        if is_first:
            check_same_axes(shape, own, own.num_axes, "the right operand", "the left")
        else:
            check_same_axes(own, shape, own.num_axes, "the right operand", "the left")
        if own.num_axes < shape.num_axes:
            values = spread_from(values, shape, own.num_axes - 1, shape.numel())
    for _ in range(ndim - values.ndim):  # So that one number per element meets a whole vector.
        values = values.unsqueeze(-1)
    return values


def fitted_plain(other: Tensor, shape: RaggedShape, values: Tensor) -> Tensor:
    """A plain tensor, ready to broadcast against the `values` of `shape`. No size is matched with their count."""
    if other.ndim == 0:
        return other
    if other.device != values.device:
        check_same_device(**{"the ragged tensor": values.device, "the other operand": other.device})
    axes, count = shape.num_axes, other.size(0)
    if other.ndim < values.ndim and all(
        n == m or n == 1 or m == 1 for n, m in zip(other.shape[::-1], values.shape[::-1])
    ):
        return other
    num_rows = shape._splits[-1].size(0) - 1
    if other.ndim == values.ndim and (count == 1 or count == num_rows):
        return other if count == 1 else spread_from(other, shape, axes - 2, values.size(0))
    spanned = other.ndim - values.ndim  # How many ragged axes it has sizes for, after its first dimension.
    if 0 < spanned < axes and all(size == 1 for size in other.shape[1 : spanned + 1]):
        if count == 1:
            return other.flatten(0, spanned)
        if spanned == axes - 1 and count == shape._splits[0].size(0) - 1:
            return spread_from(other.flatten(0, spanned), shape, 0, values.size(0))
    raise ValueError(
        f"a tensor of the shape {list(other.shape)} does not fit: one value per row has the shape "
        f"{[num_rows, *values.shape[1:]]}, in which any size may be 1. For one per element, use x.with_values(tensor) "
        "or ragged.from_padded"
    )
