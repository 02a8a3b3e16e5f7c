"""Sorting within rows."""

import torch
from torch import Tensor

from ragged.indexes import empty_ints
from ragged.launch import C_NAMES, launch, teams_for


def sort_keys_(splits: Tensor, keys: Tensor) -> Tensor:
    """Sort int32 or int64 keys in place and stably within rows; returns the position that each came from."""
    device = keys.device
    order = empty_ints(len(keys), device)
    launch(
        f"SortRows<{C_NAMES[keys.dtype]}>",
        device,
        teams_for(len(splits) - 1 + len(keys), device),
        splits=splits,
        keys=keys,
        order=order,
        spare_keys=torch.empty_like(keys),
        spare_order=torch.empty_like(order),
    )
    return order
