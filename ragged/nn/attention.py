"""Scaled dot-product attention within rows."""

import math

import torch
from torch import Tensor

from ragged.arguments import checked
from ragged.indexes import check_same_device
from ragged.nn.attend import Operands, Options
from ragged.nn.attend_operator import attend_anywhere
from ragged.nn.inputs import check_ragged
from ragged.ops.axes import with_ragged_axes
from ragged.ops.columns import autocast
from ragged.ops.join import check_same_axes
from ragged.ops.transpose import transposed, with_dense_axis
from ragged.shape import layers_of
from ragged.tensor import RaggedTensor


def additive(name: str, mask: Tensor, like: Tensor, true_keeps: bool) -> Tensor:
    """A mask of bools or floats as what to add to scores."""
    if mask.device != like.device:
        check_same_device(**{"query": like.device, name: mask.device})
    if mask.dtype is torch.bool:
        return torch.zeros_like(mask, dtype=like.dtype).masked_fill_(~mask if true_keeps else mask, -math.inf)
    if not mask.is_floating_point():
        raise TypeError(f"{name} must hold bools or floats, not {mask.dtype}")
    return mask.to(like.dtype)


def bias_parts(mask: RaggedTensor | Tensor, rows: int, heads: int) -> tuple[Tensor, tuple[Tensor, ...]]:
    """The values and row splits of an `attn_mask`, as `Operands` and `Options` have them."""
    if isinstance(mask, Tensor):
        full = mask[(None,) * (4 - mask.ndim)]
        if not (2 <= mask.ndim <= 4 and full.shape[0] in (1, rows) and full.shape[1] in (1, heads)):
            raise ValueError(f"attn_mask, {list(mask.shape)}, does not fit {rows} rows of {heads} heads")
        return full, ()
    if mask.ndim not in (3, 4) or len(mask) != rows:
        raise ValueError(
            f"a ragged attn_mask must be [row][query][key] or [row][head][query][key], with {rows} rows; "
            f"this one has {mask.ndim} axes and {len(mask)} rows"
        )
    shape, values = with_ragged_axes(mask.shape, mask.values, mask.ndim)
    return values, layers_of(shape)


def _steps_first(name: str, rows: RaggedTensor) -> RaggedTensor:
    """[row][step][head][feature], from any of the three layouts."""
    if not rows.dtype.is_floating_point:
        raise TypeError(f"{name} must hold floats, not {rows.dtype}")
    if (rows.num_axes, rows.ndim) == (3, 4):
        heads = rows.shape._regular.get(1) or rows.shape.max_size(1) or 1
        parts = transposed(rows.shape, rows.values, 1, 2)
        return rows._of(*with_dense_axis(*parts, 2, heads, f"the heads of {name}"))
    if rows.num_axes > 2 or rows.ndim not in (3, 4):
        raise ValueError(
            f"{name} must be [row][step][feature], [row][step][head][feature] or [row][head][step][feature], with "
            f"dense features; it has {rows.num_axes} ragged axes and {rows.ndim} in all"
        )
    return rows if rows.ndim == 4 else rows.with_values(rows.values[:, None])


def _check_sizes(query: Tensor, key: Tensor, value: Tensor, enable_gqa: bool) -> None:
    if not query.dtype == key.dtype == value.dtype:
        raise TypeError(f"query, key and value need one dtype, not {query.dtype}, {key.dtype} and {value.dtype}")
    if key.shape[2] != query.shape[2]:
        raise ValueError(f"key has {key.shape[2]} features, but query has {query.shape[2]}")
    heads, shared = query.shape[1], key.shape[1]
    if value.shape[1] != shared or not (shared in (1, heads) or (enable_gqa and shared and heads % shared == 0)):
        raise ValueError(
            f"query, key and value have {heads}, {shared} and {value.shape[1]} heads; "
            "with enable_gqa, key and value may have a divisor of the query's"
        )


@checked
def scaled_dot_product_attention(
    query: RaggedTensor,
    key: RaggedTensor,
    value: RaggedTensor,
    attn_mask: RaggedTensor | Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> RaggedTensor:
    """Each row of `query` attends to the same row of `key` and `value`. A query that sees no key gives zeros.

    The three are [row][step][feature], [row][step][head][feature] or [row][head][step][feature], and the result is laid
    out as they are. `attn_mask` holds floats to add to the scores, or bools that are true where a query may attend. It
    is ragged, [row][query][key] or [row][head][query][key]; or a tensor that broadcasts to the padded scores, of which
    each row uses the top left corner. With `is_causal`, step i also sees only keys up to i. `dropout_p`, `scale` and
    `enable_gqa` mean what they do in torch.

    >>> x = RaggedTensor([[1.0, 3.0], [], [5.0]]).unsqueeze(2)
    >>> scaled_dot_product_attention(0 * x, x, x, is_causal=True).tolist()
    [[[1.0], [2.0]], [], [[5.0]]]
    """
    named = {"query": query, "key": key, "value": value}
    for name, rows in named.items():
        check_ragged(name, rows)
        if (rows.num_axes, rows.ndim) != (query.num_axes, query.ndim):
            raise ValueError(f"{name} must have the axes of query: {query.num_axes} ragged, and {query.ndim} in all")
    if not 0 <= dropout_p <= 1:
        raise ValueError(f"dropout_p must be from 0 to 1, not {dropout_p}")
    if scale is not None and not math.isfinite(scale):
        raise ValueError(f"scale must be finite, not {scale}")
    queries, keys, values = [_steps_first(name, rows) for name, rows in named.items()]
    check_same_axes(keys.shape, queries.shape, 1, "key", "query")
    check_same_axes(values.shape, keys.shape, 2, "value", "key")
    q, k, v = [autocast(rows.values) for rows in (queries, keys, values)]
    _check_sizes(q, k, v, enable_gqa)
    layers: tuple[Tensor, ...]
    bias, layers = None, ()
    if attn_mask is not None:
        is_per_row = isinstance(attn_mask, Tensor) and attn_mask.ndim == query.ndim == 3
        bias, layers = bias_parts(attn_mask.unsqueeze(1) if is_per_row else attn_mask, len(query), q.shape[1])
        bias = additive("attn_mask", bias, q, true_keeps=True)
    scale = None if scale is None else float(scale)
    options = Options(queries.row_splits(), keys.row_splits(), layers, float(dropout_p), is_causal, scale)
    output = attend_anywhere(Operands(q, k, v, bias), options)
    if query.num_axes == 3:
        return query.with_values(transposed(queries.shape, output, 1, 2)[1])
    return query.with_values(output if query.ndim == 4 else output[:, 0])
