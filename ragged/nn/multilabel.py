"""Losses for samples that each have a list of classes, in any order. A class that is listed twice counts once."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from ragged.arguments import checked
from ragged.indexes import check_same_device
from ragged.nn.inputs import check_classes, check_ragged, check_reduction
from ragged.ops.join import check_same_axes
from ragged.tensor import RaggedTensor


def _multi_hot(input: RaggedTensor | Tensor, target: RaggedTensor, reduction: str) -> tuple[Tensor, Tensor]:
    """[sample][class] the scores, and whether the sample has the class."""
    check_ragged("target", target)
    check_reduction(reduction)
    scores = input if isinstance(input, Tensor) else input.values
    if scores.ndim != 2 or target.num_axes != target.ndim or target.ndim != input.ndim:
        raise ValueError(
            "input must be [sample][class] with dense classes, and target [sample][label], after any axes that they "
            f"share; they have {input.ndim} and {target.ndim} axes"
        )
    if not scores.is_floating_point():
        raise TypeError(f"input must hold floats, not {scores.dtype}")
    if (target.dtype.is_floating_point or target.dtype.is_complex or target.dtype is torch.bool) and target.numel():
        raise TypeError(f"target must list classes as integers, not {target.dtype}")
    check_same_device(input=scores.device, target=target.device)
    if isinstance(input, RaggedTensor):
        check_same_axes(target.shape, input.shape, input.num_axes, "target", "input")
    elif target.dim0 != scores.size(0):
        raise ValueError(f"target has {len(target)} rows, but input has {len(scores)}")
    labels = target.values.long()
    check_classes(labels, scores.size(1), "target.values")
    is_listed = torch.zeros_like(scores, dtype=torch.bool)
    return scores, is_listed.index_put_((target.row_ids(-1), labels), is_listed.new_ones(()))


def _log_losses(scores: Tensor, is_listed: Tensor, weight: Tensor | None, pos_weight: Tensor | None) -> Tensor:
    """[sample][class]. Unlike torch's, it is 0 for a logit of -inf whose class is not listed."""
    for name, each in (("weight", weight), ("pos_weight", pos_weight)):
        if each is not None and (
            each.ndim > 2 or any(n not in (1, m) for n, m in zip(each.shape[::-1], scores.shape[::-1]))
        ):
            raise ValueError(f"{name}, {list(each.shape)}, does not broadcast to the logits, {list(scores.shape)}")
    wide = scores.to(torch.promote_types(scores.dtype, torch.float32))
    losses = -functional.logsigmoid(torch.where(is_listed, wide, -wide))
    losses = losses if pos_weight is None else losses * torch.where(is_listed, pos_weight, 1)
    return losses if weight is None else losses * weight


def _reduced(input: RaggedTensor | Tensor, losses: Tensor, reduction: str) -> RaggedTensor | Tensor:
    """The mean of nothing is 0."""
    if reduction == "none":
        return losses if isinstance(input, Tensor) else input.with_values(losses)
    return losses.mean() if reduction == "mean" and losses.numel() else losses.sum()


@checked
def binary_cross_entropy_with_logits(
    input: RaggedTensor | Tensor,
    target: RaggedTensor,
    weight: Tensor | None = None,
    *,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> RaggedTensor | Tensor:
    """torch's loss, where `target`, [sample][label], lists the classes that are 1 for the logits `input`.

    `input` is [sample][class]; or ragged, [row][sample][class], with `target` as [row][sample][label]. `weight`,
    `reduction` and `pos_weight` mean what they do in torch.

    >>> logits = torch.tensor([[9.0, -9.0, 9.0], [-9.0, -9.0, -9.0]])
    >>> bool(binary_cross_entropy_with_logits(logits, RaggedTensor([[2, 0], []])) < 0.001)
    True
    """
    scores, is_listed = _multi_hot(input, target, reduction)
    losses = _log_losses(scores, is_listed, weight, pos_weight)
    return _reduced(input, losses, reduction)


@checked
def multilabel_soft_margin_loss(
    input: RaggedTensor | Tensor, target: RaggedTensor, weight: Tensor | None = None, *, reduction: str = "mean"
) -> RaggedTensor | Tensor:
    """torch's loss, with arguments as for `binary_cross_entropy_with_logits`: its mean over each sample's classes."""
    scores, is_listed = _multi_hot(input, target, reduction)
    losses = _log_losses(scores, is_listed, weight, None).sum(1) / max(scores.size(1), 1)
    return _reduced(input, losses, reduction)


@checked
def multilabel_margin_loss(
    input: RaggedTensor | Tensor, target: RaggedTensor, *, reduction: str = "mean"
) -> RaggedTensor | Tensor:
    """torch's hinge loss, with arguments as for `binary_cross_entropy_with_logits`."""
    scores, is_listed = _multi_hot(input, target, reduction)
    padded = torch.where(is_listed, torch.arange(scores.size(1), device=scores.device), -1).sort(descending=True)[0]
    wide = scores.to(torch.promote_types(scores.dtype, torch.float32))
    losses = functional.multilabel_margin_loss(wide, padded, reduction="none")
    return _reduced(input, losses.masked_fill(scores.isnan().any(1), torch.nan), reduction)  # Torch's hinge drops NaN.


class BCEWithLogitsLoss(nn.BCEWithLogitsLoss):
    """`binary_cross_entropy_with_logits` as a module."""

    def forward(self, input: RaggedTensor | Tensor, target: RaggedTensor) -> Any:  # type: ignore[override]
        """The loss of the logits `input`, [sample][class], against the classes in `target`, [sample][label]."""
        options: dict[str, Any] = {"reduction": self.reduction, "pos_weight": self.pos_weight}
        return binary_cross_entropy_with_logits(input, target, self.weight, **options)


class MultiLabelSoftMarginLoss(nn.MultiLabelSoftMarginLoss):
    """`multilabel_soft_margin_loss` as a module."""

    def forward(self, input: RaggedTensor | Tensor, target: RaggedTensor) -> Any:  # type: ignore[override]
        """The loss of the logits `input`, [sample][class], against the classes in `target`, [sample][label]."""
        return multilabel_soft_margin_loss(input, target, self.weight, reduction=self.reduction)


class MultiLabelMarginLoss(nn.MultiLabelMarginLoss):
    """`multilabel_margin_loss` as a module."""

    def forward(self, input: RaggedTensor | Tensor, target: RaggedTensor) -> Any:  # type: ignore[override]
        """The loss of the scores `input`, [sample][class], against the classes in `target`, [sample][label]."""
        return multilabel_margin_loss(input, target, reduction=self.reduction)
