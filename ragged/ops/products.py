"""Products of matrices of different shapes: small ones in one kernel, and each large one by torch."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ragged.indexes import check_size, materialized, needs_grad
from ragged.launch import C_NAMES, launch, teams_for
from ragged.ops.columns import autocast
from ragged.ops.join import check_same_axes
from ragged.ops.transpose import marked_shape, matrix_layers, matrix_sizes
from ragged.shape import RaggedShape, layers_of

# From this many multiply-adds, a product is worth a call of its own. A GPU's is an estimate.
LARGE = {"cpu": 2**18, "cuda": 2**24}
_PER_ITEM = 32  # Multiply-adds that cost about as much as one item of flat work


class _Plan(NamedTuple):
    """[product] sizes, on the host: height x depth times depth x width. A transposed factor is stored by columns."""

    heights: np.ndarray
    depths: np.ndarray
    widths: np.ndarray
    left_transposed: bool = False
    right_transposed: bool = False


def _matrix(values: Tensor, start: int, height: int, width: int, is_transposed: bool = False) -> Tensor:
    entries = values[start : start + height * width]
    return entries.view(width, height).t() if is_transposed else entries.view(height, width)


def _multiply(left: Tensor, right: Tensor, plan: _Plan) -> Tensor:
    (heights, depths, widths), device = plan[:3], left.device
    areas = np.stack([heights * depths, depths * widths, heights * widths], 1)
    table = np.concatenate([np.stack(plan[:3], 1), areas.cumsum(0) - areas], 1)  # [product] a MatrixProduct
    work = areas[:, 2] * np.maximum(depths, 1)
    is_large = (work >= (1 if left.is_complex() else LARGE[device.type])) & (work > 0)
    is_large &= left.is_floating_point() or left.is_complex()  # Torch has no integer product on a GPU.
    left, right, out = materialized(left), materialized(right), left.new_empty(int(areas[:, 2].sum()))
    if (is_small := ~is_large & (work > 0)).any():
        dtype = torch.promote_types(left.dtype, torch.float32) if left.is_floating_point() else torch.int64
        wide = out if dtype is out.dtype else torch.zeros_like(out, dtype=dtype)
        launch(
            f"MatrixProducts<{C_NAMES[dtype]}>",
            device,
            min(int(is_small.sum()), teams_for(int(work[is_small].sum()) // _PER_ITEM + 1, device)),
            products=torch.from_numpy(table[is_small].astype(np.int32)).to(device, non_blocking=True),
            left=left.to(dtype),
            right=right.to(dtype),
            left_transposed=plan.left_transposed,
            right_transposed=plan.right_transposed,
            out=wide,
        )
        out = wide.to(out.dtype)
    for height, depth, width, *starts in table[is_large].tolist():
        a = _matrix(left, starts[0], height, depth, plan.left_transposed)
        b = _matrix(right, starts[1], depth, width, plan.right_transposed)
        torch.mm(a, b, out=_matrix(out, starts[2], height, width))
    return out


class _Multiply(torch.autograd.Function):
    @staticmethod
    def forward(left: Tensor, right: Tensor, plan: _Plan) -> Tensor:
        return _multiply(left, right, plan)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.save_for_backward(*inputs[:2])
        ctx.plan = inputs[2]

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        """Each gradient is a product too, taken in the order that gives it as its factor is stored."""
        left, right = (each.conj() for each in ctx.saved_tensors)
        m, k, n, left_t, right_t = ctx.plan
        of_left = (
            (right, grad, _Plan(k, n, m, right_t, True))
            if left_t
            else (grad, right, _Plan(m, n, k, False, not right_t))
        )
        of_right = (grad, left, _Plan(n, m, k, True, left_t)) if right_t else (left, grad, _Plan(k, m, n, not left_t))
        grad_left = _product(*of_left) if ctx.needs_input_grad[0] else None
        return grad_left, _product(*of_right) if ctx.needs_input_grad[1] else None, None


def _product(left: Tensor, right: Tensor, plan: _Plan) -> Tensor:
    return (_Multiply.apply if needs_grad(left) or needs_grad(right) else _multiply)(left, right, plan)


def _sizes(shape: RaggedShape, values: Tensor, name: str) -> tuple[np.ndarray, np.ndarray]:
    """[matrix] heights and widths."""
    if values.ndim == 2:
        heights = shape.row_lengths(-1).cpu().long().numpy()
        return heights, np.full_like(heights, values.size(1))
    heights, widths = torch.stack(matrix_sizes(shape, shape.num_axes - 2, name)).cpu().long().numpy()
    return heights, widths


def products(left: RaggedShape, a: Tensor, right: RaggedShape, b: Tensor) -> tuple[RaggedShape, Tensor]:
    """`a @ b` on the last two dimensions, of which the last may be dense. It is in the result if it is in `b`."""
    axis = left.num_axes + a.ndim - 3  # That of the heights
    check_same_axes(right, left, axis, "the right operand", "the left")
    a, b = autocast(a), autocast(b)
    if a.dtype != b.dtype or a.dtype is torch.bool:
        raise TypeError(f"the operands of matmul need one dtype of numbers, not {a.dtype} and {b.dtype}")
    (heights, depths), (others, widths) = _sizes(left, a, "the left operand"), _sizes(right, b, "the right operand")
    is_unknown = (heights == 0) & (a.ndim == 1 and left._boxes is None)  # Splits do not tell the width of no rows.
    if len(wrong := np.flatnonzero((depths != others) & ~is_unknown)):
        i = wrong[0]
        raise ValueError(
            f"matrix {i} is {heights[i]} x {depths[i]} in the left operand, which cannot multiply "
            f"{others[i]} x {widths[i]} in the right"
        )
    total = check_size(int((heights.astype(float) * widths).sum()), "elements")
    check_size(max(a.numel(), b.numel()), "elements in a factor")
    values = _product(a.flatten(), b.flatten(), _Plan(heights, others, widths))

    layers, num_rows = list(layers_of(left)[:axis]), left.tot_size(axis)
    regular = {each: n for each, n in left._regular.items() if each <= axis}
    regular = regular if all(right._regular.get(each) == n for each, n in regular.items() if each < axis) else {}
    boxes = None if left._boxes is None or axis == 1 else left._boxes[:, :axis]
    if b.ndim == 2:
        return marked_shape(layers, num_rows, boxes, regular), values.view(num_rows, b.size(1))
    if axis == 1:
        boxes = torch.from_numpy(np.stack([heights, widths], 1))
    elif boxes is not None:
        boxes = None if right._boxes is None else torch.cat([boxes, right._boxes[:, -1:]], 1)
    on_device = torch.from_numpy(widths.astype(np.int32)).to(left.device, non_blocking=True)
    return marked_shape(
        [*layers, matrix_layers(layers[-1].diff(), on_device, num_rows)[1]], total, boxes, regular
    ), values
