"""torch's reductions within rows, where they differ from k2's or k2 has none, in terms of the kernels."""

import math

import torch
from torch import Tensor

from ragged.operators import may_need_grad
from ragged.ops.columns import as_real, per_element, widened
from ragged.ops.reduce import finite_bound, fixed_extremes, mean_rows, spread, sum_rows


def _is_extreme(splits: Tensor, values: Tensor, extremes: Tensor) -> Tensor:
    return (values == spread(extremes, splits, values.size(0))) | (values != values)  # NaN beats any number.


def shared_extremes(splits: Tensor, values: Tensor, largest: bool) -> Tensor:
    """`amax` or `amin`: the elements of a tie share the gradient."""
    fixed = values.detach()
    extremes = fixed_extremes(splits, fixed, largest, None)
    if not (may_need_grad(values) and values.is_floating_point()):
        return extremes
    wins = _is_extreme(splits, fixed, extremes)
    nothing = torch.where(wins & fixed.isfinite(), values - fixed, 0)  # Zeros, which carry the gradient.
    return extremes + sum_rows(splits, nothing) / sum_rows(splits, wins).clamp(min=1)


def first_extremes(splits: Tensor, values: Tensor, largest: bool) -> Tensor:
    """int32: the position in `values` of each row's extreme, the first of a tie; -1 for an empty row."""
    values, count = values.detach(), values.size(0)
    wins = _is_extreme(splits, values, fixed_extremes(splits, values, largest, None))
    positions = per_element(torch.arange(count, dtype=torch.int32, device=values.device), values)
    beyond = finite_bound(torch.int32, False)
    firsts = fixed_extremes(splits, torch.where(wins, positions, beyond), False, None)
    return firsts.masked_fill(firsts == beyond, -1)


def variances(splits: Tensor, values: Tensor, correction: float) -> Tensor:
    """Of float32 or float64. As in torch, a row with no degree of freedom gives NaN; here its gradient is 0."""
    deviations = values - spread(mean_rows(splits, values), splits, values.size(0))
    squares = sum_rows(splits, (deviations * deviations.conj()).real if values.is_complex() else deviations.square())
    freedom = per_element(splits.diff() - correction, squares)
    undefined = torch.where(squares > 0, math.inf, math.nan).to(squares.dtype)
    return torch.where(freedom > 0, squares / freedom.masked_fill(freedom <= 0, 1), undefined)


def root(powers: Tensor, order: float) -> Tensor:
    """With a gradient of 0 at 0, as torch's `std` and norms have."""
    is_flat = ~(powers > 0)
    return torch.where(is_flat, powers.detach() ** (1 / order), powers.masked_fill(is_flat, 1) ** (1 / order))


def norms(splits: Tensor, values: Tensor, order: float) -> Tensor:
    """The vector norm of each row; 0 for an empty one, unless the order is negative."""
    sizes = as_real(values).abs()
    if order == 0:
        return sum_rows(splits, sizes != 0).to(sizes.dtype)
    if order == math.inf:
        return shared_extremes(splits, sizes, True).clamp(min=0)
    if order == -math.inf:
        return shared_extremes(splits, sizes, False)
    return root(sum_rows(splits, widened(sizes) ** order), order).to(sizes.dtype)
