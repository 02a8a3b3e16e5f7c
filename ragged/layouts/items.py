"""Lists of dense tensors that differ in one dimension or in several."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ragged.indexes import check_same_device, check_size, gather, ranges, splits_from_sizes
from ragged.ops.reduce import extreme_rows
from ragged.shape import RaggedShape, layers_of, shape_of


def shape_of_boxes(boxes: Tensor, device: torch.device) -> RaggedShape:
    """The shape of dense items with these sizes, which are int64 [item][dimension] on the CPU."""
    check_size(int(boxes.double().cumprod(1).sum(0).max()), "elements")
    layers, sizes = [], boxes.int()
    row_splits, num_rows = splits_from_sizes(torch.ones_like(sizes[:, 0]))  # [item] -> its rows on this axis
    for size in sizes.t().contiguous():
        splits, num_rows = splits_from_sizes(ranges(row_splits, num_rows, size, 0))
        layers.append(splits.to(device))
        row_splits = gather(splits, row_splits)
    return shape_of(layers, num_rows, boxes if len(layers) > 1 else None)


def boxes_of(shape: RaggedShape) -> tuple[Tensor, Tensor]:
    """[item][dimension] the least sizes that hold each item, and [item] whether it fills them; on the CPU."""
    if shape._boxes is not None:
        return shape._boxes, torch.ones(shape.dim0, dtype=torch.bool, device="cpu")
    row_splits, *inner = layers_of(shape)
    sizes = [row_splits.diff()]
    is_full = torch.ones_like(sizes[0], dtype=torch.bool)
    for splits in inner:
        sizes.append(extreme_rows(row_splits, splits.diff(), True, 0))
        num_rows, row_splits = row_splits.diff(), gather(splits, row_splits)
        is_full &= num_rows.long() * sizes[-1] == row_splits.diff()
    return torch.stack(sizes, dim=1).cpu().long(), is_full.cpu()


def join_items(tensors: Sequence[Tensor], ragged_dims: int | None, least: int = 1) -> tuple[RaggedShape, Tensor]:
    """Without `ragged_dims`, as many as vary, but `least` if the tensors have that many."""
    if not tensors:
        boxes = torch.zeros((0, ragged_dims or 1), dtype=torch.int64, device="cpu")
        return shape_of_boxes(boxes, boxes.device), torch.zeros(0, device="cpu")
    first = tensors[0]
    for i, tensor in enumerate(tensors):
        if not isinstance(tensor, Tensor):
            raise TypeError(f"input {i} must be a tensor, not {type(tensor)}")
        if tensor.ndim != first.ndim or tensor.ndim == 0:
            raise ValueError(f"input {i} has {tensor.ndim} dimensions; all need as many as input 0, and at least one")
        if tensor.device != first.device:
            check_same_device(**{"input 0": first.device, f"input {i}": tensor.device})
    sizes = torch.tensor([tensor.shape for tensor in tensors], dtype=torch.int64, device="cpu")
    varying = (sizes != sizes[0]).nonzero()  # (input, dimension)
    needed = int(varying[:, 1].max()) + 1 if len(varying) else 1
    if ragged_dims is None:
        ragged_dims = max(needed, min(least, first.ndim))
    elif not 1 <= ragged_dims <= first.ndim:
        raise ValueError(f"ragged_dims must be from 1 to {first.ndim}, not {ragged_dims}")
    elif ragged_dims < needed:
        i, dim = varying[varying[:, 1] >= ragged_dims][0].tolist()
        raise ValueError(
            f"input {i} has size {sizes[i, dim]} on dense dimension {dim}, but input 0 has {sizes[0, dim]}"
        )
    flat = [tensor.flatten(0, ragged_dims - 1) for tensor in tensors] if ragged_dims > 1 else list(tensors)
    filled = next((tensor for tensor in flat if tensor.numel()), first)  # torch.tensor([]) is float only by default.
    flat = [tensor if tensor.numel() else tensor.to(filled.dtype) for tensor in flat]
    return shape_of_boxes(sizes[:, :ragged_dims].contiguous(), first.device), torch.cat(flat)


def split_items(shape: RaggedShape, values: Tensor) -> list[Tensor | None]:
    """A view of each item that is rectangular, and None for any other."""
    if shape.num_axes == 2:
        return list(values.split(shape.row_lengths().tolist())) if shape.dim0 else []
    boxes, is_full = boxes_of(shape)
    while shape.num_axes > 2:
        shape = shape.remove_axis(1)
    parts: list[Any] = split_items(shape, values)
    return [
        part.unflatten(0, box) if full else None for part, box, full in zip(parts, boxes.tolist(), is_full.tolist())
    ]


def map_items(function: Callable[[Any], Any], items: Sequence[Any], batched: bool) -> list[Any]:
    """`function` of each item, with one call under `torch.vmap` for all the tensors of one shape."""
    groups: dict[Any, list[int]] = defaultdict(list)
    for i, item in enumerate(items):
        groups[item.shape if batched and isinstance(item, Tensor) and item.numel() else i].append(i)
    results: list[Any] = [None] * len(items)
    for members in groups.values():
        outputs = None
        if batched and len(members) > 1:
            try:
                outputs = torch.vmap(function, randomness="different")(torch.stack([items[i] for i in members]))
            except (RuntimeError, ValueError):
                batched = False  # vmap cannot follow it. A real fault is raised again by the plain call.
        for i, output in zip(
            members, outputs if isinstance(outputs, Tensor) else (function(items[i]) for i in members)
        ):
            results[i] = output
    return results
