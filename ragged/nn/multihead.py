"""Attention with projections."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from ragged.arguments import checked
from ragged.launch import eager
from ragged.nn.attend import Operands, Options, attend_with_weights
from ragged.nn.attend_operator import attend_anywhere
from ragged.nn.attention import additive, bias_parts
from ragged.nn.inputs import check_features, check_rows
from ragged.ops.join import check_same_axes
from ragged.ops.reduce import spread
from ragged.tensor import RaggedTensor

_attend_with_weights = eager(attend_with_weights)  # The size of the weights depends on the longest rows.


class MultiheadAttention(nn.MultiheadAttention):
    """Each row of queries attends to the same row of keys. With no keys, it gives zeros.

    Returns (output, weights) as torch does, but the weights, which are padded, only on request.
    """

    _zeroes_keyless_rows = True  # Or else they give the bias of `out_proj`, as in torch.

    @checked
    def forward(  # type: ignore[override]
        self,
        query: RaggedTensor,
        key: RaggedTensor | None = None,
        value: RaggedTensor | None = None,
        *,
        key_padding_mask: RaggedTensor | None = None,
        need_weights: bool = False,
        attn_mask: RaggedTensor | Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[RaggedTensor, Tensor | None]:
        """`query`, `key` and `value` are [row][step][feature]; the key defaults to the query, and the value to the key.

        Masks hold floats to add to the scores, or bools that are true where a query may not attend. `key_padding_mask`
        is [row][key]. `attn_mask` is ragged, [row][query][key] or [row][head][query][key]; or a tensor, [query][key] or
        [row * head][query][key], of which each row uses the top left corner. With `is_causal`, step i sees keys up to
        i. `need_weights` also returns weights, [row][query][key], or [row][head][query][key] if not
        `average_attn_weights`.
        """
        key = query if key is None else key
        value = key if value is None else value
        check_features("query", query, self.embed_dim, self.out_proj.weight)
        check_features("key", key, self.kdim, self.out_proj.weight)
        check_features("value", value, self.vdim, self.out_proj.weight)
        check_same_axes(key.shape, query.shape, 1, "key", "query")
        check_same_axes(value.shape, key.shape, 2, "value", "key")
        q, k, v = self._projected([query.values, key.values, value.values])
        layers: tuple[Tensor, ...]
        bias, layers, key_bias, weights = None, (), None, None
        if attn_mask is not None:
            bias, layers = bias_parts(self._by_head(attn_mask, len(query)), len(query), self.num_heads)
            bias = additive("attn_mask", bias, q, true_keeps=False)
        if key_padding_mask is not None:
            check_rows("key_padding_mask", key_padding_mask, dense_dims=0)
            check_same_axes(key_padding_mask.shape, key.shape, 2, "key_padding_mask", "key")
            key_bias = additive("key_padding_mask", key_padding_mask.values, q, true_keeps=False)
        operands = Operands(q, k, v, bias, key_bias, self._extra(self.bias_k, k), self._extra(self.bias_v, v))
        dropout = float(self.dropout) if self.training else 0.0
        options = Options(query.row_splits(), key.row_splits(), layers, dropout, is_causal, None)
        if need_weights:
            heads, weights = _attend_with_weights(operands, options, average_attn_weights)
        else:
            heads = attend_anywhere(operands, options)
        output = functional.linear(heads.flatten(1), self.out_proj.weight, self.out_proj.bias)
        if self._zeroes_keyless_rows and key.shape is not query.shape and operands.extra_keys is None:
            output = output * spread(key.row_lengths() > 0, query.row_splits(), output.shape[0])[:, None]
        return query.with_values(output), weights

    def _projected(self, inputs: list[Tensor]) -> list[Tensor]:
        """The query, key and value as [element][head][feature]."""
        apart = (self.q_proj_weight, self.k_proj_weight, self.v_proj_weight)
        weights = apart if self.in_proj_weight is None else self.in_proj_weight.chunk(3)
        biases = (None,) * 3 if self.in_proj_bias is None else self.in_proj_bias.chunk(3)
        sizes = (self.num_heads, self.head_dim)
        return [functional.linear(*each).unflatten(1, sizes) for each in zip(inputs, weights, biases)]

    def _extra(self, learned: Tensor | None, like: Tensor) -> Tensor | None:
        """The keys or values that `add_bias_kv` and `add_zero_attn` add to every row."""
        parts = [] if learned is None else [learned.to(like.dtype).view(1, *like.shape[1:])]
        parts += [like.new_zeros(1, *like.shape[1:])] if self.add_zero_attn else []
        return torch.cat(parts) if parts else None

    def _by_head(self, mask: RaggedTensor | Tensor, rows: int) -> RaggedTensor | Tensor:
        if not isinstance(mask, Tensor) or mask.ndim != 3:
            return mask
        if len(mask) != rows * self.num_heads:
            raise ValueError(f"attn_mask, {list(mask.shape)}, needs a matrix for {rows} rows x {self.num_heads} heads")
        return mask.unflatten(0, (rows, self.num_heads))
