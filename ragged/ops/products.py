"""Products of matrices of different shapes: small ones in one kernel, and each large one by torch.

A *plan* is int32 [6][product + 1], on the host. Lines 0 to 2 are the three sizes of each product, and line 3 + i has
the starts of the matrices that lack size i. Gradients are products of those sizes in another order, and share it.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ragged.indexes import check_size, materialized, total_of
from ragged.launch import C_NAMES, launch, teams_for
from ragged.operators import needs_grad, operator
from ragged.ops.columns import autocast
from ragged.ops.join import check_same_axes
from ragged.ops.transpose import marked_shape, matrix_sizes, row_splits_within
from ragged.shape import RaggedShape, layers_of

# From this many multiply-adds, a product is worth a call of its own. A GPU's is an estimate.
LARGE = {"cpu": 2**18, "cuda": 2**24}
_PER_ITEM = 32  # Multiply-adds that cost about as much as one item of flat work


@operator(
    "plan_products(Tensor heights, Tensor depths, Tensor others, Tensor widths, bool is_known) -> Tensor",
    lambda heights, *_: heights.new_empty(6, heights.size(0) + 1, device="cpu"),
)
def _plan(heights: Tensor, depths: Tensor, others: Tensor, widths: Tensor, is_known: bool) -> Tensor:
    """For `heights` x `depths` times `others` x `widths`. Unless `is_known`, a matrix with no rows fits any other."""
    m, k, other, n = torch.stack([heights, depths, others, widths]).cpu().numpy()
    if len(wrong := np.flatnonzero((k != other) & ((m > 0) | is_known))):
        i = wrong[0]
        raise ValueError(
            f"matrix {i} is {m[i]} x {k[i]} in the left operand, which cannot multiply {other[i]} x {n[i]} in the right"
        )
    plan = np.zeros((6, len(m) + 1), np.int32)
    plan[:3, :-1] = m, other, n
    for starts, (a, b) in zip(plan[3:], [(other, n), (m, n), (m, other)]):
        check_size(int((a.astype(float) * b).sum()), "elements")
        np.cumsum(a * b, out=starts[1:])
    return torch.from_numpy(plan)


def _matrix(values: Tensor, start: int, height: int, width: int, is_transposed: bool = False) -> Tensor:
    entries = values[start : start + height * width]
    return entries.view(width, height).t() if is_transposed else entries.view(height, width)


@operator(
    "multiply_matrices(Tensor left, Tensor right, Tensor plan, int[] order, bool[] transposed, SymInt total) -> Tensor",
    lambda left, *rest: left.new_empty(rest[-1]),
)
def _multiply(
    left: Tensor, right: Tensor, plan: Tensor, order: Sequence[int], transposed: Sequence[bool], total: int
) -> Tensor:
    """`order` has the plan's lines for the heights, depths and widths. A `transposed` factor is stored by columns."""
    device, lines = left.device, [*order, 3 + order[2], 3 + order[0], 3 + order[1]]
    left, right, out, table = materialized(left), materialized(right), left.new_empty(total), plan.numpy()
    work = table[0, :-1].astype(np.int64) * table[1, :-1] * table[2, :-1]
    # The kernel has no complex numbers, and torch has no integer product on a GPU.
    large = 0 if left.is_complex() else LARGE[device.type] if left.is_floating_point() else 2**62
    by_torch = np.flatnonzero(work >= large)
    if count := len(work) - len(by_torch):
        dtype = torch.promote_types(left.dtype, torch.float32) if left.is_floating_point() else torch.int64
        on_device, wide = plan.to(device, non_blocking=True), out.to(dtype)
        heights, depths, widths, left_starts, right_starts, out_starts = (on_device[line] for line in lines)
        launch(
            f"MatrixProducts<{C_NAMES[dtype]}>",
            device,
            min(count, teams_for(int(work.sum() - work[by_torch].sum()) // _PER_ITEM + total, device)),
            heights=heights[:-1],
            depths=depths,
            widths=widths,
            left_starts=left_starts,
            right_starts=right_starts,
            out_starts=out_starts,
            left=left.to(dtype),
            right=right.to(dtype),
            left_transposed=transposed[0],
            right_transposed=transposed[1],
            large=large,
            out=wide,
        )
        out = wide.to(out.dtype)
    for height, depth, width, *starts in table[:, by_torch][lines].T.tolist():
        a = _matrix(left, starts[0], height, depth, transposed[0])
        b = _matrix(right, starts[1], depth, width, transposed[1])
        torch.mm(a, b, out=_matrix(out, starts[2], height, width))
    return out


class _Multiply(torch.autograd.Function):
    @staticmethod
    def forward(left: Tensor, right: Tensor, plan: Tensor, order: Any, transposed: Any, total: int) -> Tensor:
        return _multiply(left, right, plan, order, transposed, total)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.save_for_backward(*inputs[:3])
        ctx.order, ctx.transposed = inputs[3:5]

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        """Each gradient is a product too, taken in the order that gives it as its factor is stored."""
        (left, right, plan), (m, k, n), (left_t, right_t) = ctx.saved_tensors, ctx.order, ctx.transposed
        a, b, grads = left.conj(), right.conj(), [None] * 6
        of_left = (
            (b, grad, plan, [k, n, m], [right_t, True]) if left_t else (grad, b, plan, [m, n, k], [False, not right_t])
        )
        of_right = (
            (grad, a, plan, [n, m, k], [True, left_t]) if right_t else (a, grad, plan, [k, m, n], [not left_t, False])
        )
        for i, (factor, arguments) in enumerate([(left, of_left), (right, of_right)]):
            grads[i] = _product(*arguments, factor.size(0)) if ctx.needs_input_grad[i] else None
        return tuple(grads)


def _product(left: Tensor, right: Tensor, *rest: Any) -> Any:
    if needs_grad(left) or needs_grad(right):
        return _Multiply.apply(left, right, *rest)
    return _multiply(left, right, *rest)


def _sizes(shape: RaggedShape, values: Tensor, name: str) -> tuple[Tensor, Tensor]:
    """[matrix] heights and widths."""
    if values.ndim == 1:
        return matrix_sizes(shape, shape.num_axes - 2, name)
    heights = shape.row_lengths(-1)
    return heights, torch.full_like(heights, values.size(1))


def products(left: RaggedShape, a: Tensor, right: RaggedShape, b: Tensor) -> tuple[RaggedShape, Tensor]:
    """`a @ b` on the last two dimensions, of which the last may be dense. It is in the result if it is in `b`."""
    axis = left.num_axes + a.ndim - 3  # That of the heights
    check_same_axes(right, left, axis, "the right operand", "the left")
    a, b = autocast(a), autocast(b)
    if a.dtype != b.dtype or a.dtype is torch.bool:
        raise TypeError(f"the operands of matmul need one dtype of numbers, not {a.dtype} and {b.dtype}")
    (heights, depths), (others, widths) = _sizes(left, a, "the left operand"), _sizes(right, b, "the right operand")
    plan = _plan(heights, depths, others, widths, a.ndim == 2 or left._boxes is not None)
    layers, num_rows = list(layers_of(left)[:axis]), a.size(0) if a.ndim == 2 else layers_of(left)[axis].size(0) - 1
    total = num_rows * b.size(1) if b.ndim == 2 else total_of(plan[4])
    values = _product(a.reshape(-1), b.reshape(-1), plan, [0, 1, 2], [False, False], total)

    regular = {each: n for each, n in left._regular.items() if each <= axis}
    regular = regular if all(right._regular.get(each) == n for each, n in regular.items() if each < axis) else {}
    boxes = None if left._boxes is None or axis == 1 else left._boxes[:, :axis]
    if b.ndim == 2:
        return marked_shape(layers, num_rows, boxes, regular), values.view(num_rows, b.size(1))
    if axis == 1:
        boxes = torch.stack([plan[0, :-1], plan[2, :-1]], 1).long()
    elif boxes is not None:
        boxes = None if right._boxes is None else torch.cat([boxes, right._boxes[:, -1:]], 1)
    return marked_shape([*layers, row_splits_within(layers[-1], num_rows, widths)], total, boxes, regular), values
