"""torch's losses. A mean is over the elements of all rows, and `reduction="none"` gives a ragged tensor."""

from typing import Any

import torch

from ragged.methods.base import Base
from ragged.ops.join import check_same_axes
from ragged.rules.pointwise import on_values
from ragged.rules.table import Function, check_dense, refuse, rule, title

_SAMPLES = ("input", "input1", "input2", "anchor", "positive", "negative", "target")  # In the order of the arguments.


@rule("binary_cross_entropy binary_cross_entropy_with_logits gaussian_nll_loss hinge_embedding_loss huber_loss kl_div")
@rule("l1_loss margin_ranking_loss mse_loss poisson_nll_loss smooth_l1_loss soft_margin_loss")
def elementwise(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    if len({each.ndim for each in args[:2] if isinstance(each, Base)}) > 1:
        refuse(function, "needs an input and a target with as many dimensions", "use squeeze(-1) or unsqueeze(-1)")
    is_per_row = kwargs.get("reduction") == "batchmean"
    operand, shape, loss = on_values(function, args, {**kwargs, "reduction": "sum"} if is_per_row else kwargs, False)
    if is_per_row:
        return loss / (shape._splits[0].size(0) - 1)
    return operand._of(shape, loss) if loss.ndim else loss


@rule("cross_entropy nll_loss multi_margin_loss multilabel_margin_loss multilabel_soft_margin_loss")
@rule("cosine_embedding_loss triplet_margin_loss")
def over_vectors(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Each element is a sample, as it is in a row alone: the classes or features are the first dense dimension."""
    count = 3 if title(function) in ("cosine_embedding_loss", "triplet_margin_loss") else 2
    args, options = (*args[:count], *[kwargs.pop(name) for name in _SAMPLES if name in kwargs]), args[count:]
    others = [*options, *kwargs.values()]
    if not all(isinstance(each, Base) for each in args) or any(isinstance(each, Base) for each in others):
        raise TypeError(
            f"{title(function)} needs a ragged input and a ragged target, and plain weights: use "
            "input.with_values(target) for flat targets, or input.mean(1) for a prediction from each row"
        )
    input, flat = args[0], []
    check_dense(function, input, 1)
    for each in args:
        if each.num_axes != input.num_axes:
            refuse(function, f"needs {input.num_axes} ragged axes in every argument", "use ragged_dims when batching")
        check_same_axes(each._shape, input._shape, input.num_axes, "the target", "the input")
        flat.append(each._values.long() if each.dtype is torch.int32 else each._values)
    loss = function(*flat, *options, **kwargs)
    return input._of(input._shape, loss) if loss.ndim else loss
