"""Reshaping: moving the boundary between ragged axes and dense dimensions, and adding axes."""

from torch import Tensor

from ragged.indexes import count_up
from ragged.shape import RaggedShape, layers_of, regular_shape, shape_of


def with_ragged_axes(shape: RaggedShape, values: Tensor, num_axes: int) -> tuple[RaggedShape, Tensor]:
    """The same tensor with at least `num_axes` axes in its shape, taken from the dense dimensions."""
    extra = num_axes - shape.num_axes
    if extra <= 0:
        return shape, values
    return shape.compose(regular_shape(values.shape[: extra + 1], values.device)), values.flatten(0, extra)


def unsqueezed(shape: RaggedShape, values: Tensor, axis: int) -> tuple[RaggedShape, Tensor]:
    """With a new axis of size 1. One after the last ragged axis is dense."""
    if axis >= shape.num_axes:
        return shape, values.unsqueeze(axis - shape.num_axes + 1)
    layers = list(layers_of(shape))
    if axis == 0:
        layers.insert(0, count_up(2, shape.device) * shape.dim0)
    else:
        layers.insert(axis - 1, count_up(shape.tot_size(axis - 1) + 1, shape.device))
    return shape_of(layers, shape.numel()), values
