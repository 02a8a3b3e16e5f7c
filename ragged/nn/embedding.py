"""Embeddings pooled over rows."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from ragged.arguments import checked
from ragged.indexes import check_same_device
from ragged.nn.inputs import check_classes, check_rows
from ragged.ops.join import check_same_axes
from ragged.tensor import RaggedTensor


def bags(input: RaggedTensor, weight: Tensor, per_sample_weights: RaggedTensor | None = None, **options: Any) -> Tensor:
    """`functional.embedding_bag`, with a bag for each row."""
    check_rows("the input", input, dense_dims=0)
    if input.dtype not in (torch.int32, torch.int64):
        raise TypeError(f"the input must hold int32 or int64 indexes, not {input.dtype}")
    check_same_device(input=input.device, weight=weight.device)
    check_classes(input.values, len(weight), "input.values")
    if per_sample_weights is not None:
        check_rows("per_sample_weights", per_sample_weights, dense_dims=0)
        check_same_axes(per_sample_weights.shape, input.shape, 2, "per_sample_weights", "the input")
        options["per_sample_weights"] = per_sample_weights.values
    options["include_last_offset"] = False
    return functional.embedding_bag(input.values, weight, input.row_splits()[:-1].to(input.dtype), **options)


class EmbeddingBag(nn.EmbeddingBag):
    """One vector for each row of indexes; an empty row gives zeros."""

    @checked
    def forward(self, input: RaggedTensor, per_sample_weights: RaggedTensor | None = None) -> Tensor:  # type: ignore[override]
        """[row][feature], from `input`, [row][index], and optional `per_sample_weights` of the same shape."""
        names = ("max_norm", "norm_type", "scale_grad_by_freq", "mode", "sparse", "padding_idx")
        return bags(input, self.weight, per_sample_weights, **{name: getattr(self, name) for name in names})
