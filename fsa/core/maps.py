"""Working with arc maps, in which -1 means "nothing"."""

import torch
from torch import Tensor

from ragged import RaggedTensor, index
from ragged.indexes import as_ints, check_range, check_same_device, first_true, gather, index_select
from ragged.launch import eager


def compose_arc_maps(step1_arc_map: Tensor, step2_arc_map: Tensor) -> Tensor:
    """The arc map of two algorithms applied one after the other."""
    return index_select(as_ints(step1_arc_map, "step1_arc_map"), step2_arc_map, -1)


def values_along(per_arc: Tensor | RaggedTensor, paths: RaggedTensor) -> RaggedTensor:
    """For each innermost row of arcs, the positive values of an integer attribute along it."""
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
    in_out.index_add_(0, index[index >= 0], value[index >= 0])


@eager
def simple_ragged_index_select(src: Tensor, indexes: RaggedTensor) -> Tensor:
    """For each row of `indexes`, the one value other than 0 that it picks from `src`, or else 0."""
    picked = index(src, indexes).remove_values_eq(0)
    splits = picked.shape.row_splits(1)
    if (crowded := splits.diff() > 1).any():
        raise ValueError(f"row {first_true(crowded)} of indexes picks more than one value other than 0")
    return gather(picked.values, torch.where(splits.diff() > 0, splits[:-1], -1))


def create_sparse(
    rows: Tensor, cols: Tensor, values: Tensor, size: tuple[int, int] | None = None, min_col_index: int | None = None
) -> Tensor:
    """A sparse COO matrix, without the entries left of `min_col_index`. Repeats add up. Differentiable."""
    rows, cols = as_ints(rows, "rows"), as_ints(cols, "cols")
    if not rows.shape == cols.shape == values.shape:
        raise ValueError(f"rows, cols and values must be of one length, not {[len(rows), len(cols), len(values)]}")
    if min_col_index is not None:
        rows, cols, values = (each[cols >= min_col_index] for each in (rows, cols, values))
    return torch.sparse_coo_tensor(torch.stack([rows, cols]), values, *([size] if size else []), check_invariants=True)
