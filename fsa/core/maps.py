"""Working with arc maps, in which -1 means "nothing"."""

import operator

import torch
from torch import Tensor

from ragged import RaggedTensor, index
from ragged.arguments import as_int, checked
from ragged.indexes import as_ints, check_range, check_same_device, first_true, gather
from ragged.launch import eager
from ragged.ops.columns import comparable


@eager
def compose_arc_maps(step1_arc_map: Tensor, step2_arc_map: Tensor) -> Tensor:
    """[last arc] -> first arc, for an algorithm with `step1_arc_map` followed by one with `step2_arc_map`."""
    first, second = as_ints(step1_arc_map, "step1_arc_map"), as_ints(step2_arc_map, "step2_arc_map")
    check_same_device(step1_arc_map=first.device, step2_arc_map=second.device)
    check_range(second, len(first), "step2_arc_map")
    return gather(first, second, -1)


def values_along(per_arc: Tensor | RaggedTensor, paths: RaggedTensor) -> RaggedTensor:
    """For each innermost row of arcs, the positive values of an integer attribute along it."""
    if not isinstance(per_arc, (Tensor, RaggedTensor)) or per_arc.ndim != 1 + isinstance(per_arc, RaggedTensor):
        raise ValueError("the attribute that holds the words needs a label, or a ragged row of them, for each arc")
    if per_arc.dtype not in (torch.int32, torch.int64):
        raise TypeError(f"the attribute that holds the words must be int32 or int64, not {per_arc.dtype}")
    if isinstance(per_arc, Tensor):
        return index(per_arc, paths).remove_values_leq(0)
    return per_arc.index(paths).remove_axis(paths.num_axes - 1).remove_values_leq(0)


@eager
def index_add(index: Tensor, value: Tensor, in_out: Tensor) -> None:
    """Add each `value[i]` to `in_out[index[i]]`, in place, except where the index is -1."""
    index = as_ints(index, "index")
    check_same_device(index=index.device, value=value.device, in_out=in_out.device)
    if in_out.ndim == 0 or value.shape != (len(index), *in_out.shape[1:]):
        shapes = [list(each.shape) for each in (index, value, in_out)]
        raise ValueError(f"value needs a row like those of in_out for each index, but the three shapes are {shapes}")
    check_range(index, len(in_out), "index")
    if not torch.can_cast(value.dtype, in_out.dtype):
        raise TypeError(f"value is {value.dtype}, which cannot be added to in_out, of {in_out.dtype}")
    in_out.index_add_(0, index[index >= 0], value[index >= 0].to(in_out.dtype))


@eager
def simple_ragged_index_select(src: Tensor, indexes: RaggedTensor) -> Tensor:
    """For each row of `indexes`, the one value other than 0 that it picks from `src`, or else 0."""
    picked = index(src, indexes).remove_values_eq(0)
    splits = picked.shape.row_splits(1)
    if (crowded := splits.diff() > 1).any():
        raise ValueError(f"row {first_true(crowded)} of indexes picks more than one value other than 0")
    return gather(picked.values, torch.where(splits.diff() > 0, splits[:-1], -1))


@checked
def create_sparse(
    rows: Tensor, cols: Tensor, values: Tensor, size: tuple[int, int] | None = None, min_col_index: int | None = None
) -> Tensor:
    """A sparse COO matrix with `values[i]` at (`rows[i]`, `cols[i]`). Repeats add up. Differentiable.

    Its `size` is by default the smallest that fits. Entries left of `min_col_index` are dropped.
    """
    rows, cols = as_ints(rows, "rows"), as_ints(cols, "cols")
    if not rows.shape == cols.shape == values.shape:
        raise ValueError(
            f"rows, cols and values must be of one shape, not {[list(each.shape) for each in (rows, cols, values)]}"
        )
    check_same_device(rows=rows.device, cols=cols.device, values=values.device)
    limits = [as_int(each, "each size") for each in (() if size is None else size)] or [2**31, 2**31]
    if len(limits) != 2 or not 0 <= min(limits) <= max(limits) <= 2**31:
        raise ValueError(f"size must be a number of rows and a number of columns, from 0 to 2**31, not {size}")
    if min_col_index is not None:
        kept = operator.ge(*comparable(cols, min_col_index))
        rows, cols, values = rows[kept], cols[kept], values[kept]
    check_range(rows, limits[0], "rows", lowest=0)
    check_range(cols, limits[1], "cols", lowest=0)
    return torch.sparse_coo_tensor(
        torch.stack([rows, cols]), values, *([] if size is None else [limits]), check_invariants=False
    )
