"""Embeddings pooled over rows."""

import torch
from torch import Tensor, nn

from ragged.arguments import checked
from ragged.indexes import check_range, check_same_device
from ragged.nn.inputs import check_rows
from ragged.ops.join import check_same_axes
from ragged.tensor import RaggedTensor


class EmbeddingBag(nn.EmbeddingBag):
    """One vector for each row of indexes; an empty row gives zeros."""

    @checked
    def forward(self, input: RaggedTensor, per_sample_weights: RaggedTensor | None = None) -> Tensor:  # type: ignore[override]
        """[row][feature], from `input`, [row][index], and optional `per_sample_weights` of the same shape."""
        check_rows("the input", input, dense_dims=0)
        if input.dtype not in (torch.int32, torch.int64):
            raise TypeError(f"the input must hold int32 or int64 indexes, not {input.dtype}")
        check_same_device(input=input.device, weight=self.weight.device)
        check_range(input.values, len(self.weight), "input.values", lowest=0)
        weights = None
        if per_sample_weights is not None:
            check_same_axes(per_sample_weights.shape, input.shape, 2, "per_sample_weights", "the input")
            weights = per_sample_weights.values
        return super().forward(input.values, input.to_offsets(self.include_last_offset, input.dtype), weights)
