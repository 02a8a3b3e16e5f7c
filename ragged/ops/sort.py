"""Sorting within rows. It is stable, and NaN is the largest value."""

import torch
from torch import Tensor

from ragged.indexes import BITS, empty_ints, empty_rows, gather, needs_grad
from ragged.launch import C_NAMES, launch, teams_for
from ragged.operators import is_transformed, operator
from ragged.ops.columns import by_column, from_columns, widened
from ragged.ops.slicing import slice_each

# A longer row is sorted in runs of this length by many teams, and then merged.
LONGEST_RUN = {"cpu": 1 << 17, "cuda": 1 << 13}


def sort_in_place(
    splits: Tensor, values: Tensor, descending: bool, order: Tensor | None, longest: int | None = None
) -> None:
    """Sort flat, contiguous values of a kernel dtype, and fill in `order` with the position that each came from.

    `longest`, a bound on the rows' lengths, saves a wait for the device.
    """
    device, count, bits = values.device, values.numel(), BITS[values.itemsize]
    width = LONGEST_RUN.get(device.type, count)
    if longest is None:
        longest = int(splits.diff().max()) if count > width else 0
    runs = torch.cat([slice_each(splits, slice(None, None, width))[1], splits[-1:]]) if longest > width else splits
    places = splits.new_empty(2 * count)
    keys = torch.empty_like(places) if bits is torch.int32 else torch.empty_like(places, dtype=bits)
    launch(
        f"SortRows<{C_NAMES[values.dtype]}, {C_NAMES[bits]}>",
        device,
        teams_for(runs.numel() - 1 + count, device),
        splits=runs,
        values=values,
        descending=descending,
        order=order,
        keys=keys,
        places=places,
    )
    if longest <= width:
        return
    filled, spare = (values, order), (keys[:count].view(values.dtype), None if order is None else places[:count])
    while width < longest:
        launch(
            f"MergeRuns<{C_NAMES[values.dtype]}>",
            device,
            teams_for(splits.numel() - 1 + count, device),
            splits=splits,
            width=width,
            descending=descending,
            values=filled[0],
            order=filled[1],
            new_values=spare[0],
            new_order=spare[1],
        )
        filled, spare, width = spare, filled, 2 * width
    for target, result in zip((values, order), filled):
        if target is not None and result is not None and target is not result:
            target.copy_(result)


def sort_keys_(splits: Tensor, keys: Tensor, longest: int | None = None) -> Tensor:
    """Sort keys of our own in place, upward; returns the position that each came from."""
    order = empty_ints(keys.numel(), keys.device)
    sort_in_place(splits, keys, False, order, longest)
    return order


@operator(
    "sort_order(Tensor splits, Tensor values, bool descending) -> Tensor",
    lambda _, values, __: empty_rows(values, values.size(0), torch.int32),
)
def _order(splits: Tensor, values: Tensor, descending: bool) -> Tensor:
    return sort_rows(splits, values, descending)[1]


def sort_rows(splits: Tensor, values: Tensor, descending: bool) -> tuple[Tensor, Tensor]:
    """Sorted values, each column on its own, and the position along dimension 0 that each came from."""
    if is_transformed():
        order = _order(splits, values.detach(), descending)
        return values.gather(0, order.long()), order
    splits, flat = by_column(splits, widened(values.detach() if values.requires_grad else values))
    flat, order = flat.contiguous().clone(), splits.new_empty(flat.numel())
    sort_in_place(splits, flat, descending, order)
    if values.ndim > 1:
        order = from_columns(order % max(len(values), 1), values)
        return values.gather(0, order.long()), order
    return gather(values, order) if needs_grad(values) or flat.dtype is not values.dtype else flat, order
