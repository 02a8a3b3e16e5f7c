"""torch's own functions for these layers, and so its modules. Each row is laid out as torch would take it alone."""

from typing import Any

import torch
from torch import Tensor

from ragged.nn.attention import scaled_dot_product_attention
from ragged.nn.convolution import convolve
from ragged.nn.embedding import bags
from ragged.nn.pooling import adaptive_avg_pool, adaptive_max_pool, avg_pool, max_pool
from ragged.nn.recurrent import Network, recur
from ragged.ops.transpose import with_dense_axis
from ragged.rules.table import Function, check_only_ragged, refuse, rule
from ragged.tensor import RaggedTensor

_BAG_OPTIONS = "max_norm norm_type scale_grad_by_freq mode sparse per_sample_weights include_last_offset padding_idx"


@rule("scaled_dot_product_attention")
def attention(function: Function, /, query: Any, *args: Any, **kwargs: Any) -> RaggedTensor:
    if isinstance(query, RaggedTensor) and query.values.ndim > 2:
        advice = "use x.transpose(1, 2) to put the heads first, or ragged.nn.scaled_dot_product_attention as it is"
        refuse(function, "attends along dim -2, which is dense", advice)
    return scaled_dot_product_attention(query, *args, **kwargs)


def _channels_last(function: Function, input: Any, *others: Any) -> RaggedTensor:
    check_only_ragged(function, input, *others)
    if not input.num_axes == input.ndim == 3:
        advice = "use x.transpose(1, 2), or the layer of that name in ragged.nn, which takes [row][step][channel]"
        refuse(function, "takes [row][channel][step], with ragged steps", advice)
    channels, turned = input.shape._regular.get(1) or input.shape.max_size(1), input.mT
    return input._of(*with_dense_axis(turned.shape, turned.values, 2, channels, "the channels"))


@rule("conv1d")
def conv1d(
    function: Function,
    /,
    input: Any,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> RaggedTensor:
    rows = _channels_last(function, input, weight, bias)
    if weight.ndim != 3:
        raise ValueError(f"weight must be [out channel][in channel][tap], not {list(weight.shape)}")
    return convolve(rows, weight, bias, stride, padding, dilation, groups, "zeros").mT


@rule("max_pool1d max_pool1d_with_indices")
def max_pool1d(
    function: Function,
    /,
    input: Any,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    values, steps = max_pool(_channels_last(function, input), kernel_size, stride, padding, dilation, ceil_mode)
    return (values.mT, steps.mT) if return_indices or function.__name__.endswith("indices") else values.mT


@rule("avg_pool1d")
def avg_pool1d(
    function: Function,
    /,
    input: Any,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> RaggedTensor:
    return avg_pool(_channels_last(function, input), kernel_size, stride, padding, ceil_mode, count_include_pad).mT


@rule("adaptive_avg_pool1d")
def adaptive_avg_pool1d(function: Function, /, input: Any, output_size: Any) -> Tensor:
    return adaptive_avg_pool(_channels_last(function, input), output_size).mT


@rule("adaptive_max_pool1d adaptive_max_pool1d_with_indices")
def adaptive_max_pool1d(function: Function, /, input: Any, output_size: Any, return_indices: bool = False) -> Any:
    values, steps = adaptive_max_pool(_channels_last(function, input), output_size)
    is_pair = return_indices or function is torch.adaptive_max_pool1d or function.__name__.endswith("indices")
    return (values.mT, steps.mT) if is_pair else values.mT


@rule("lstm gru rnn_tanh rnn_relu")
def recurrent(function: Function, input: Any, hx: Any, weights: list[Tensor], /, *options: Any) -> tuple[Any, ...]:
    *settings, batch_first = options
    if not batch_first:
        refuse(function, "would step along the batch", "use batch_first=True, or the layer of that name in ragged.nn")
    network = Network(function.__name__.upper(), list(weights), *settings)
    output, states = recur(network, input, [hx] if isinstance(hx, Tensor) else hx)
    return output, *states


@rule("embedding_bag")
def embedding_bag(
    function: Function, /, input: Any, weight: Tensor, offsets: Any = None, *args: Any, **kwargs: Any
) -> Tensor:
    if offsets is not None:
        raise ValueError("offsets must be None, since the rows of a RaggedTensor are the bags")
    return bags(input, weight, **dict(zip(_BAG_OPTIONS.split(), args)), **kwargs)
