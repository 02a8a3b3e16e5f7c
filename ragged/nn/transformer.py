"""Transformer layers, and stacks of them. Only attention looks at the rows; the rest runs on their values."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.modules import module

from ragged.arguments import checked
from ragged.nn.inputs import check_features
from ragged.nn.multihead import MultiheadAttention
from ragged.tensor import RaggedTensor


def _adopt(attention: Any) -> None:
    """Makes the parent's module ours. It keeps its parameters, so one seed gives both layers the same."""
    attention.__class__ = MultiheadAttention
    attention._zeroes_keyless_rows = False


def _residual(layer: Any, x: Tensor, norm: nn.Module, block: Callable[[Tensor], Tensor], dropout: nn.Module) -> Tensor:
    return x + dropout(block(norm(x))) if layer.norm_first else norm(x + dropout(block(x)))


def _feed_forward(layer: Any) -> Callable[[Tensor], Tensor]:
    """The widest tensor of the layer is overwritten by its ReLU, unless a hook or another module may have kept it."""
    first, activation = layer.linear1, layer.activation
    hooks = (first._forward_hooks, first._backward_hooks, first._backward_pre_hooks)
    shared = (module._global_forward_hooks, module._global_backward_hooks, module._global_backward_pre_hooks)
    if activation is functional.relu and type(first) is nn.Linear and not any(hooks + shared):
        activation = torch.relu_
    return lambda x: layer.linear2(layer.dropout(activation(first(x))))


def _attending(
    attention: nn.Module, rows: RaggedTensor, keys: RaggedTensor | None, mask: Any, padding: Any, is_causal: bool
) -> Callable[[Tensor], Tensor]:
    def block(x: Tensor) -> Tensor:
        query = rows.with_values(x)
        key = query if keys is None else keys
        return attention(query, key, key, attn_mask=mask, key_padding_mask=padding, is_causal=is_causal)[0].values

    return block


class TransformerEncoderLayer(nn.TransformerEncoderLayer):
    """Over [row][step][feature], whatever `batch_first` says."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        _adopt(self.self_attn)

    @checked
    def forward(  # type: ignore[override]
        self,
        src: RaggedTensor,
        src_mask: RaggedTensor | Tensor | None = None,
        src_key_padding_mask: RaggedTensor | None = None,
        is_causal: bool = False,
    ) -> RaggedTensor:
        """`src` is [row][step][feature], and so is the result. `is_causal` needs no mask.

        `src_mask` and `src_key_padding_mask` are the `attn_mask` and `key_padding_mask` of `MultiheadAttention`.
        """
        check_features("src", src, self.self_attn.embed_dim, self.self_attn.out_proj.weight)
        attend = _attending(self.self_attn, src, None, src_mask, src_key_padding_mask, is_causal)
        x = _residual(self, src.values, self.norm1, attend, self.dropout1)
        return src.with_values(_residual(self, x, self.norm2, _feed_forward(self), self.dropout2))


class TransformerDecoderLayer(nn.TransformerDecoderLayer):
    """Over [row][step][feature], whatever `batch_first` says."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        _adopt(self.self_attn)
        _adopt(self.multihead_attn)

    @checked
    def forward(  # type: ignore[override]
        self,
        tgt: RaggedTensor,
        memory: RaggedTensor,
        tgt_mask: RaggedTensor | Tensor | None = None,
        memory_mask: RaggedTensor | Tensor | None = None,
        tgt_key_padding_mask: RaggedTensor | None = None,
        memory_key_padding_mask: RaggedTensor | None = None,
        tgt_is_causal: bool = False,
        memory_is_causal: bool = False,
    ) -> RaggedTensor:
        """Each row of `tgt` attends to itself and to its row of `memory`. Both are [row][step][feature].

        `tgt_mask` and `memory_mask` are the `attn_mask` of `MultiheadAttention`, and `tgt_key_padding_mask` and
        `memory_key_padding_mask` its `key_padding_mask`. `tgt_is_causal` and `memory_is_causal` need no mask.
        """
        for name, rows in (("tgt", tgt), ("memory", memory)):
            check_features(name, rows, self.self_attn.embed_dim, self.self_attn.out_proj.weight)
        if len(memory) != len(tgt):
            raise ValueError(f"memory has {len(memory)} rows, but tgt has {len(tgt)}")
        attend = _attending(self.self_attn, tgt, None, tgt_mask, tgt_key_padding_mask, tgt_is_causal)
        consult = _attending(self.multihead_attn, tgt, memory, memory_mask, memory_key_padding_mask, memory_is_causal)
        x = _residual(self, tgt.values, self.norm1, attend, self.dropout1)
        x = _residual(self, x, self.norm2, consult, self.dropout2)
        return tgt.with_values(_residual(self, x, self.norm3, _feed_forward(self), self.dropout3))


class TransformerEncoder(nn.TransformerEncoder):
    """A stack of ragged encoder layers."""

    def __init__(
        self,
        encoder_layer: TransformerEncoderLayer,
        num_layers: int,
        norm: nn.Module | None = None,
        enable_nested_tensor: bool = True,
        mask_check: bool = True,
    ) -> None:
        """`num_layers` copies of `encoder_layer`, and then `norm`.

        `enable_nested_tensor` and `mask_check` are about padding, and so change nothing.
        """
        super().__init__(encoder_layer, num_layers, norm, False, mask_check)

    @checked
    def forward(  # type: ignore[override]
        self,
        src: RaggedTensor,
        mask: RaggedTensor | Tensor | None = None,
        src_key_padding_mask: RaggedTensor | None = None,
        is_causal: bool | None = None,
    ) -> RaggedTensor:
        """Gives every layer `mask`, and the rest as for `TransformerEncoderLayer.forward`."""
        for layer in self.layers:
            src = layer(src, mask, src_key_padding_mask, bool(is_causal))
        return src if self.norm is None else src.map_values(self.norm)


class TransformerDecoder(nn.TransformerDecoder):
    """A stack of ragged decoder layers."""

    @checked
    def forward(  # type: ignore[override]
        self,
        tgt: RaggedTensor,
        memory: RaggedTensor,
        tgt_mask: RaggedTensor | Tensor | None = None,
        memory_mask: RaggedTensor | Tensor | None = None,
        tgt_key_padding_mask: RaggedTensor | None = None,
        memory_key_padding_mask: RaggedTensor | None = None,
        tgt_is_causal: bool | None = None,
        memory_is_causal: bool = False,
    ) -> RaggedTensor:
        """Runs each layer in turn, with arguments as for `TransformerDecoderLayer.forward`."""
        masks = (tgt_mask, memory_mask, tgt_key_padding_mask, memory_key_padding_mask)
        for layer in self.layers:
            tgt = layer(tgt, memory, *masks, bool(tgt_is_causal), memory_is_causal)
        return tgt if self.norm is None else tgt.map_values(self.norm)
