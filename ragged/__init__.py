"""Ragged tensors for PyTorch: rows of different lengths, on row splits and row ids."""

from ragged.shape import RaggedShape, create_ragged_shape2, regular_ragged_shape
from ragged.tensor import RaggedTensor, cat, create_ragged_tensor, index, index_and_sum

__all__ = [
    "RaggedShape",
    "RaggedTensor",
    "cat",
    "create_ragged_shape2",
    "create_ragged_tensor",
    "index",
    "index_and_sum",
    "regular_ragged_shape",
]
