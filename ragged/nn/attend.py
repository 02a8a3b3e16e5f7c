"""Attention on flat values: by torch's variable-length kernel, by ours for short rows, or by groups."""

import functools
import inspect
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ragged.nn.attend_short import attend_short, suits
from ragged.nn.groups import Blocks, Group, host_lengths, like_lengths
from ragged.nn.inputs import linked_zero
from ragged.operators import is_in_torch_func

# Another call costs as much as this many (query, key, feature) triples. A GPU's is an estimate.
CALL_COST = {"cpu": 2e5, "cuda": 3e8}


class Operands(NamedTuple):
    query: Tensor  # [element][head][feature], as are the key and value
    key: Tensor
    value: Tensor
    # Added to scores. Dense, it is [row][head][query][key]; with `bias_splits`, flat. Heads and rows broadcast.
    bias: Tensor | None = None
    key_bias: Tensor | None = None  # [key element]
    extra_keys: Tensor | None = None  # [key][head][feature], which every query sees
    extra_values: Tensor | None = None


class Options(NamedTuple):
    query_splits: Tensor
    key_splits: Tensor
    bias_splits: Sequence[Tensor]  # Of [row][query][key] or [row][head][query][key]
    dropout: float
    is_causal: bool
    scale: float | None


def _check_bias(bias: Tensor, layers: Sequence[Tensor], heads: int, queries: np.ndarray, keys: np.ndarray) -> None:
    if not layers:
        longest = [int(queries.max(initial=0)), int(keys.max(initial=0))]
        if any(size < needed for size, needed in zip(bias.shape[2:], longest)):
            raise ValueError(f"attn_mask is {list(bias.shape[2:])}, but the longest queries and keys need {longest}")
        return
    rows, found = np.arange(len(queries)), [host_lengths(splits) for splits in layers]
    heads = 1 if (found[0] == 1).all() else heads
    axes = [("heads", np.full(len(rows), heads)), ("queries", queries), ("keys", keys)][-len(layers) :]
    for sizes, (name, wanted) in zip(found, axes):
        if len(wrong := np.flatnonzero(sizes != wanted[rows])):
            row = rows[wrong[0]]
            raise ValueError(f"attn_mask has {sizes[wrong[0]]} {name} in row {row}, which has {wanted[row]}")
        rows = rows if name == "keys" else np.repeat(rows, sizes)


class Grouped:
    """One call of attention, as dense blocks of [row][head][step][feature]."""

    def __init__(self, operands: Operands, options: Options, queries: np.ndarray, keys: np.ndarray) -> None:
        self.operands, self.options, query = operands, options, operands.query
        self.extra = 0 if operands.extra_keys is None else len(operands.extra_keys)
        cost = CALL_COST[query.device.type] / max(query.shape[1:].numel(), 1)
        self.groups = like_lengths(queries, keys, (queries > 0) & (keys + self.extra > 0), cost)
        self.queries = Blocks(options.query_splits, queries, self.groups, 0)
        self.keys = self.queries if keys is queries else Blocks(options.key_splits, keys, self.groups, 1)

    def blocks(self) -> Iterator[tuple[Group, list[Tensor], Tensor | None]]:
        """Each group, its query, key and value, and the bias that it was given."""
        given, repeats = self.operands, self.operands.query.shape[1] // max(self.operands.key.shape[1], 1)
        cuts = zip(self.queries.cut(given.query), self.keys.cut(given.key), self.keys.cut(given.value))
        for group, (query, *pair), bias in zip(self.groups, cuts, self._biases()):
            for i, extra in enumerate((given.extra_keys, given.extra_values)):
                pair[i] = pair[i] if extra is None else torch.cat([pair[i], extra.expand(len(query), -1, -1, -1)], 1)
                pair[i] = pair[i].repeat_interleave(repeats, 2) if repeats > 1 else pair[i]
            yield group, [part.transpose(1, 2) for part in (query, *pair)], bias

    def _biases(self) -> Sequence[Tensor | None]:
        bias, key_bias = self.operands.bias, self.operands.key_bias
        parts: list[list[Tensor]] = []
        if bias is not None:
            parts.append(self._ragged_biases(bias) if self.options.bias_splits else self._dense_biases(bias))
        if key_bias is not None:
            parts.append([block[:, None, None] for block in self.keys.cut(key_bias)])
        return [functools.reduce(torch.add, each) for each in zip(*parts)] or [None] * len(self.groups)

    def _dense_biases(self, bias: Tensor) -> list[Tensor]:
        corners = []
        for group in self.groups:
            corner = bias[:, :, : group.sizes[0], : group.sizes[1]]
            if len(bias) > 1:
                corner = corner.index_select(0, self.queries.upload(group.rows))
                if (padding := self.queries.padding(group, group.sizes[0])) is not None:
                    corner = corner.masked_fill(padding[:, None, :, None], 0)  # It may hold NaN there.
            corners.append(corner)
        return corners

    def _ragged_biases(self, bias: Tensor) -> list[Tensor]:
        """Padding repeats a row's last query and key."""
        areas, device = self.queries.lengths * self.keys.lengths, bias.device
        heads = max(len(bias) // max(int(areas.sum()), 1), 1)
        table = np.stack([heads * (areas.cumsum() - areas), self.queries.lengths, self.keys.lengths])
        positions = []
        for group in self.groups:
            start, height, width = self.queries.upload(table[:, group.rows])[..., None, None, None]
            head, query, key = (torch.arange(size, device=device) for size in (heads, *group.sizes))
            line = head[:, None, None] * height + query[:, None].minimum(height - 1)
            positions.append((start + line * width + key.minimum(width - 1)).clamp_(min=0))
        picked = bias.index_select(0, torch.cat([each.flatten() for each in positions]))
        parts = picked.split([each.numel() for each in positions])
        return [part.view(each.shape) for part, each in zip(parts, positions)]

    def is_only_causal(self, group: Group, bias: Tensor | None) -> bool:
        """Whether causality alone keeps every query from padding."""
        is_plain = self.options.is_causal and bias is None and not self.extra
        return is_plain and bool((self.queries.lengths[group.rows] <= self.keys.lengths[group.rows]).all())

    def mask(self, group: Group, bias: Tensor | None) -> Tensor | None:
        """The bias, with -inf for padding and for the future."""
        query, (height, width) = self.operands.query, group.sizes
        if (padding := self.keys.padding(group, width)) is not None:
            bias = torch.where(padding[:, None, None], -math.inf, query.new_zeros(()) if bias is None else bias)
        if self.options.is_causal:
            future = torch.ones(1, 1, height, width, dtype=torch.bool, device=query.device).triu_(1)
            bias = torch.where(future, -math.inf, query.new_zeros(()) if bias is None else bias)
        return functional.pad(bias, (0, self.extra)) if self.extra and bias is not None else bias


def _lengths(operands: Operands, options: Options) -> tuple[np.ndarray, np.ndarray]:
    queries = host_lengths(options.query_splits)
    keys = queries if options.key_splits is options.query_splits else host_lengths(options.key_splits)
    if operands.bias is not None:
        _check_bias(operands.bias, options.bias_splits, operands.query.shape[1], queries, keys)
    return queries, keys


def _zeros(operands: Operands) -> Tensor:
    return operands.query.new_zeros(*operands.query.shape[:2], operands.value.shape[2]) + linked_zero(operands)


@functools.cache
def flash_kernel(device: torch.device) -> Callable[..., Tensor] | None:
    """Torch's variable-length attention, where this release and this device have it."""
    if device.type != "cuda" or not torch.backends.cuda.is_flash_attention_available():
        return None
    try:
        from torch.nn.attention.varlen import varlen_attn
    except ImportError:
        return None
    is_known = {"scale", "window_size"} <= inspect.signature(varlen_attn).parameters.keys()
    return varlen_attn if is_known and torch.cuda.get_device_capability(device)[0] >= 8 else None  # type: ignore[return-value]


def _suits_flash(operands: Operands, options: Options, queries: np.ndarray, keys: np.ndarray) -> bool:
    query, key, value = operands[:3]
    return (
        query.itemsize == 2
        and query.shape[1:] == key.shape[1:] == value.shape[1:]
        and query.shape[2] in range(8, 129, 8)
        and min(queries.min(), keys.min()) > 0
        and (not options.is_causal or np.array_equal(queries, keys))  # It aligns the last query with the last key.
    )


def attend(operands: Operands, options: Options) -> Tensor:
    """[query element][head][feature]. A query that sees no key gives zeros."""
    queries, keys = _lengths(operands, options)
    flash = flash_kernel(operands.query.device)
    # Torch's `sdpa_kernel` turns fused kernels off, as second derivatives need.
    is_plain = (
        all(each is None for each in operands[3:]) and not options.dropout and torch.backends.cuda.flash_sdp_enabled()
    )
    if is_plain and suits(*operands[:3], keys) and not is_in_torch_func():
        splits = options.query_splits, options.key_splits
        return attend_short(
            (operands.query, operands.key, operands.value), splits, (queries, keys), options.is_causal, options.scale
        )
    if is_plain and flash is not None and len(queries) and _suits_flash(operands, options, queries, keys):
        rows = (options.query_splits, options.key_splits, int(queries.max()), int(keys.max()))
        window = (-1, 0 if options.is_causal else -1)
        return flash(*(part.contiguous() for part in operands[:3]), *rows, scale=options.scale, window_size=window)
    grouped, outputs = Grouped(operands, options, queries, keys), []
    if not grouped.groups:
        return _zeros(operands)
    for group, (query, key, value), bias in grouped.blocks():
        is_causal = grouped.is_only_causal(group, bias)
        mask = None if is_causal else grouped.mask(group, bias)
        output = functional.scaled_dot_product_attention(
            query, key, value, mask, options.dropout, is_causal, scale=options.scale
        )
        outputs.append(output.transpose(1, 2))
    return grouped.queries.join(outputs)


def attend_with_weights(operands: Operands, options: Options, average: bool) -> tuple[Tensor, Tensor]:
    """Also the weights, [row][head][query][key] padded with zeros, or their mean over heads. Extra keys come last."""
    queries, keys = _lengths(operands, options)
    grouped, outputs, blocks = Grouped(operands, options, queries, keys), [], []
    height, width = int(queries.max(initial=0)), int(keys.max(initial=0))
    heads = 1 if average else operands.query.shape[1]
    padded = operands.query.new_zeros(len(queries), heads, height, width + grouped.extra)
    for group, (query, key, value), bias in grouped.blocks() if grouped.groups else ():
        scores = query * query.shape[-1] ** -0.5 @ key.mT
        scores = scores if (mask := grouped.mask(group, bias)) is None else scores + mask
        is_void = (scores == -math.inf).all(-1, keepdim=True)
        if (padding := grouped.queries.padding(group, group.sizes[0])) is not None:
            is_void = is_void | padding[:, None, :, None]
        weights = scores.masked_fill(is_void, 0).softmax(-1).masked_fill(is_void, 0).to(value.dtype)
        weights = functional.dropout(weights, options.dropout)
        outputs.append((weights @ value).transpose(1, 2))
        own, extra = (weights.mean(1, keepdim=True) if average else weights).split([group.sizes[1], grouped.extra], -1)
        widened = torch.cat([functional.pad(own, (0, width - group.sizes[1])), extra], -1)
        blocks.append(functional.pad(widened, (0, 0, 0, height - group.sizes[0])))
    if blocks:
        rows = grouped.queries.upload(np.concatenate([group.rows for group in grouped.groups]))
        padded = padded.index_copy_(0, rows, torch.cat(blocks))
    return grouped.queries.join(outputs) if outputs else _zeros(operands), padded[:, 0] if average else padded
