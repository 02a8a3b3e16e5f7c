"""Pooling over time, on [row][step][channel]."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from ragged.indexes import MAX_ELEMENTS, check_size, gather, ranges, splits_from_sizes
from ragged.nn.inputs import check_rows
from ragged.nn.windows import Strip, Window, single
from ragged.shape import shape_of
from ragged.tensor import RaggedTensor


def _strip(rows: RaggedTensor, size: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool) -> Strip:
    check_rows("the input", rows, dense_dims=1)
    size, padding = single(size, "kernel_size"), single(padding, "padding", lowest=0)
    if padding > size // 2:
        raise ValueError(f"padding is {padding}, but can be at most half of kernel_size, {size}")
    stride = size if stride in (None, (), []) else single(stride, "stride")
    window = Window(size, stride, single(dilation, "dilation"), padding, padding, ceil_mode=bool(ceil_mode))
    return Strip(rows.shape, rows.values.size(0), window)


def max_pool(
    rows: RaggedTensor, size: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool
) -> tuple[RaggedTensor, RaggedTensor]:
    """The largest value in each window, and its step."""
    strip = _strip(rows, size, stride, padding, dilation, ceil_mode)
    slots, window = strip.fill(rows.values.detach(), -math.inf), strip.window
    options = ((1, window.size), (1, strip.stride), 0, (1, strip.dilation))
    elements = strip.sources.long()[strip.outputs(functional.max_pool2d(slots, *options, return_indices=True)[1])]
    # Padding wins only a window of -inf, which torch gives to its first tap in the row. It may have none.
    first_taps = strip.firsts.maximum(strip.firsts % window.dilation)[:, None]
    starts, is_void = strip.starts[:, None], first_taps >= strip.lengths[:, None]
    steps = torch.where(elements < 0, first_taps, elements - starts)
    values = rows.values.gather(0, starts + steps.masked_fill(is_void, 0)).masked_fill(is_void, -math.inf)
    return rows._of(strip.shape, values), rows._of(strip.shape, steps)


def avg_pool(
    rows: RaggedTensor, size: Any, stride: Any, padding: Any, ceil_mode: bool, count_include_pad: bool
) -> RaggedTensor:
    strip = _strip(rows, size, stride, padding, 1, ceil_mode)
    window = strip.window
    means = strip.outputs(functional.avg_pool2d(strip.fill(rows.values), (1, window.size), (1, strip.stride)))
    margin = window.before if count_include_pad else 0
    if window.ceil_mode or margin < window.before:
        counts = (strip.firsts + window.size).minimum(strip.lengths + margin) - strip.firsts.clamp(min=-margin)
        means = (
            means / (counts.to(torch.promote_types(means.dtype, torch.float32)) / window.size).to(means.dtype)[:, None]
        )
    return rows._of(strip.shape, means)


def _stretches(rows: RaggedTensor, size: Any) -> tuple[RaggedTensor, int]:
    """[row x output][element] the positions that each output of an adaptive pool covers, and the outputs of a row."""
    check_rows("the input", rows, dense_dims=1)
    size, lengths = single(size, "output_size"), rows.row_lengths().long()[:, None]
    check_size(rows.dim0 * size, "elements")
    edges = torch.arange(size + 1, device=rows.device) * lengths
    begins, ends = edges[:, :-1] // size, -(-edges[:, 1:] // size)
    splits, total = splits_from_sizes((ends - begins).flatten().int())
    starts = (rows.row_splits()[:-1, None] + begins).flatten().int()
    return RaggedTensor(shape_of([splits], total), ranges(splits, total, starts, 1)), size


def adaptive_avg_pool(rows: RaggedTensor, size: Any) -> Tensor:
    """[row][output][channel]."""
    positions, size = _stretches(rows, size)
    return positions.with_values(gather(rows.values, positions.values)).mean().unflatten(0, (rows.dim0, size))


def adaptive_max_pool(rows: RaggedTensor, size: Any) -> tuple[Tensor, Tensor]:
    """[row][output][channel] the largest values, and their steps."""
    positions, size = _stretches(rows, size)
    values, count = gather(rows.values.detach(), positions.values), rows.values.size(0)
    is_top = (
        values == gather(positions.with_values(values).max(initial_value=-math.inf), positions.row_ids())
    ) | values.isnan()
    elements = positions.with_values(torch.where(is_top, positions.values[:, None], MAX_ELEMENTS)).min().long()
    tops = functional.pad(rows.values, (0, 0, 0, 1)).gather(0, elements.clamp_(max=count))  # An empty row takes the 0.
    elements = elements.unflatten(0, (rows.dim0, size))
    return tops.view_as(elements), torch.where(elements < count, elements - rows.row_splits()[:-1, None, None], -1)


class MaxPool1d(nn.MaxPool1d):
    """Over [row][step][channel]. A row that is empty, or too short for one window, gives an empty row."""

    def forward(self, input: RaggedTensor) -> RaggedTensor | tuple[RaggedTensor, RaggedTensor]:  # type: ignore[override]
        """The maxima of `input`; with `return_indices`, also their steps within the row."""
        pair = max_pool(input, self.kernel_size, self.stride, self.padding, self.dilation, self.ceil_mode)
        return pair if self.return_indices else pair[0]


class AvgPool1d(nn.AvgPool1d):
    """Over [row][step][channel]. A row that is empty, or too short for one window, gives an empty row."""

    def forward(self, input: RaggedTensor) -> RaggedTensor:  # type: ignore[override]
        """The mean of each window of `input`."""
        return avg_pool(input, self.kernel_size, self.stride, self.padding, self.ceil_mode, self.count_include_pad)


class AdaptiveAvgPool1d(nn.AdaptiveAvgPool1d):
    """As many means from every row. An empty row gives zeros."""

    def forward(self, input: RaggedTensor) -> Tensor:  # type: ignore[override]
        """A plain [row][output][channel], from `input`, [row][step][channel]."""
        return adaptive_avg_pool(input, self.output_size)


class AdaptiveMaxPool1d(nn.AdaptiveMaxPool1d):
    """As many maxima from every row. An empty row gives zeros, at step -1."""

    def forward(self, input: RaggedTensor) -> Tensor | tuple[Tensor, Tensor]:  # type: ignore[override]
        """A plain [row][output][channel], from `input`, [row][step][channel]; with `return_indices`, also steps."""
        pair = adaptive_max_pool(input, self.output_size)
        return pair if self.return_indices else pair[0]
