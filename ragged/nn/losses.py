"""Cross-entropy and CTC."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ragged.launch import eager
from ragged.nn.groups import Blocks, Group, host_lengths, like_lengths
from ragged.nn.inputs import check_classes, check_reduction, check_rows
from ragged.ops.join import check_same_axes
from ragged.tensor import RaggedTensor

# Another call of CTC costs as much as this many (frame, label or pair of classes). A GPU's is an estimate.
CALL_COST = {"cpu": 1e4, "cuda": 1e8}


def cross_entropy(input: RaggedTensor, target: RaggedTensor, **options: Any) -> Any:
    """torch's loss, over all elements of the logits `input`, [row][element][class], against `target`, [row][element].

    Other options are torch's. With `reduction="none"` the result is ragged.
    """
    if not (isinstance(input, RaggedTensor) and isinstance(target, RaggedTensor)):
        raise TypeError(f"input and target must be RaggedTensors, not {type(input)} and {type(target)}")
    if input.values.ndim != 2 or target.num_axes != input.num_axes:
        raise ValueError("input needs the shape of target, and one dense dimension of classes")
    check_same_axes(target.shape, input.shape, input.num_axes, "target", "input")
    if input.values.size(0) == 0 and options.get("reduction", "mean") == "mean":
        return input.values.sum()  # Zero, where torch has 0 / 0.
    targets = target.values if target.values.is_floating_point() else target.values.long()
    if targets.ndim == 1 and not targets.is_floating_point():
        is_ignored = targets == options.get("ignore_index", -100)
        check_classes(targets.masked_fill(is_ignored, 0), input.values.shape[1], "target.values")
    losses = functional.cross_entropy(input.values, targets, **options)
    return input.with_values(losses) if losses.ndim else losses


def _ctc_by_groups(log_probs: RaggedTensor, targets: RaggedTensor, blank: int, zero_infinity: bool) -> Tensor:
    """[row]. Torch's kernel needs a rectangle, so it gets one for each group of like length."""
    values, frames, labels = log_probs.values, host_lengths(log_probs.row_splits()), host_lengths(targets.row_splits())
    values, classes = values.float() if values.itemsize < 4 else values, values.size(1) // 2
    sizes = (np.maximum(frames, 1), np.maximum(labels, 1) + classes)
    groups = like_lengths(*sizes, np.ones(len(frames), bool), CALL_COST[values.device.type])
    groups = [Group(rows, (steps, width - classes)) for rows, (steps, width) in groups]
    blocks = Blocks(log_probs.row_splits(), frames, groups, 0)
    inputs = blocks.cut(values.masked_fill(values == -torch.inf, -torch.inf))  # Torch's gradient is NaN there.
    losses = []
    for (rows, _), x, y in zip(groups, inputs, Blocks(targets.row_splits(), labels, groups, 1).cut(targets.values)):
        lengths = frames[rows].tolist(), labels[rows].tolist()
        losses.append(functional.ctc_loss(x.transpose(0, 1), y, *lengths, blank, "none", zero_infinity))
    return torch.cat(losses)[blocks.upload(np.concatenate([group.rows for group in groups]).argsort())]


@eager
def ctc_loss(
    log_probs: RaggedTensor, targets: RaggedTensor, blank: int = 0, reduction: str = "mean", zero_infinity: bool = False
) -> Tensor:
    """torch's CTC loss, for `log_probs`, [row][frame][class], and `targets`, [row][label].

    `blank`, `reduction` and `zero_infinity` mean what they do in torch.
    """
    check_rows("log_probs", log_probs, dense_dims=1)
    check_rows("targets", targets, dense_dims=0)
    check_reduction(reduction)
    if len(targets) != len(log_probs):
        raise ValueError(f"targets has {len(targets)} rows, but log_probs has {len(log_probs)}")
    if (targets.dtype.is_floating_point or targets.dtype.is_complex) and targets.numel():
        raise TypeError(f"targets must be integers, not {targets.dtype}")
    if len(targets) == 0:
        return log_probs.values.sum(1) if reduction == "none" else log_probs.values.sum()
    if not 0 <= blank < log_probs.values.shape[1]:
        raise ValueError(f"blank is {blank}, but log_probs has {log_probs.values.shape[1]} classes")
    labels, num_classes = targets.values.to(log_probs.device, torch.int64), log_probs.values.shape[1]
    if (wrong := (labels < 0) | (labels >= num_classes) | (labels == blank)).any():  # torch would read out of bounds.
        i = int(wrong.nonzero()[0, 0])
        raise ValueError(
            f"targets.values[{i}] is {labels[i]}: it must be one of {num_classes} classes, and not the blank"
        )
    targets = targets.to(log_probs.device).with_values(labels)
    losses = _ctc_by_groups(log_probs, targets, blank, zero_infinity)
    if reduction == "mean":
        return (losses / targets.row_lengths().clamp(min=1)).mean()
    return losses.sum() if reduction == "sum" else losses


class CrossEntropyLoss(nn.CrossEntropyLoss):
    """`cross_entropy` as a module."""

    def forward(self, input: RaggedTensor, target: RaggedTensor) -> Any:  # type: ignore[override]
        """The loss of the logits `input` against `target`, as for `cross_entropy`."""
        names = ("weight", "ignore_index", "reduction", "label_smoothing")
        return cross_entropy(input, target, **{name: getattr(self, name) for name in names})


class CTCLoss(nn.CTCLoss):
    """`ctc_loss` as a module."""

    def forward(self, log_probs: RaggedTensor, targets: RaggedTensor) -> Tensor:  # type: ignore[override]
        """The loss of `log_probs`, [row][frame][class], against `targets`, [row][label]."""
        return ctc_loss(log_probs, targets, self.blank, self.reduction, self.zero_infinity)
