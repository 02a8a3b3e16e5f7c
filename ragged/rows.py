"""Choosing whole rows, and moving their elements."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ragged.indexes import (
    MAX_ELEMENTS,
    check_range,
    check_size,
    empty_rows,
    gather,
    in_words,
    materialized,
    needs_grad,
    ranges,
    total_of,
)
from ragged.launch import launch, teams_for
from ragged.operators import is_transformed, operator


def _empty_located(splits: Tensor, indexes: Tensor | None, max_size: int) -> tuple[Tensor, Tensor]:
    count = splits.numel() - 1 if indexes is None else indexes.numel()
    return splits.new_empty(count), splits.new_empty(count + 1)


@operator("locate_rows(Tensor splits, Tensor? indexes, SymInt max_size) -> (Tensor, Tensor)", _empty_located)
def _located(splits: Tensor, indexes: Tensor | None, max_size: int) -> tuple[Tensor, Tensor]:
    return locate_rows(splits, indexes, max_size)[:2]


def locate_rows(splits: Tensor, indexes: Tensor | None, max_size: int = MAX_ELEMENTS) -> tuple[Tensor, Tensor, int]:
    """Where the chosen rows begin, their own row splits, and how many elements they have.

    An index of -1 is an empty row, and None chooses every row. Rows are cut to `max_size`.
    """
    if is_transformed():
        starts, new_splits = _located(splits, indexes, max_size)
        return starts, new_splits, total_of(new_splits)
    device, count = splits.device, splits.numel() - 1 if indexes is None else indexes.numel()
    teams = teams_for(count, device) or 1
    starts, new_splits = splits.new_empty(count), splits.new_empty(count + 1)
    totals = splits.new_empty(teams, dtype=torch.int64)
    arguments = {"splits": splits, "indexes": indexes, "max_size": max_size, "starts": starts, "totals": totals}
    launch("SelectRows", device, teams, new_splits=new_splits, offsetting=0, **arguments)
    found = totals.tolist()
    if -1 in found and indexes is not None:
        check_range(indexes, len(splits) - 1, "indexes")
    total = check_size(sum(found), "elements")
    if teams > 1:
        launch("SelectRows", device, teams, new_splits=new_splits, offsetting=1, **arguments)
    return starts, new_splits, total


def select_rows(layers: Sequence[Tensor], indexes: Tensor) -> tuple[list[Tensor], Tensor]:
    """The row splits of the chosen rows on every layer, and the positions of their elements."""
    selected = []
    for splits in layers:
        starts, new_splits, total = locate_rows(splits, indexes)
        selected.append(new_splits)
        indexes = ranges(new_splits, total, starts, 1)
    return selected, indexes


def copy_rows(
    splits: Tensor,
    total: int,
    source: Tensor,
    out: Tensor,
    source_starts: Tensor | None = None,
    out_starts: Tensor | None = None,
    out_ends: Tensor | None = None,
) -> None:
    """The CopyRows kernel, for rows that hold `total` elements, into a contiguous `out`. Not differentiable."""
    device, (word, width) = out.device, in_words(out)
    launch(
        f"CopyRows<{word}>",
        device,
        teams_for(splits.numel() - 1 + total * width, device),
        splits=splits,
        width=width,
        source=materialized(source),
        source_starts=source_starts,
        out=out,
        out_starts=out_starts,
        out_ends=out_ends,
    )


def take_rows(layers: Sequence[Tensor], values: Tensor, indexes: Tensor) -> tuple[list[Tensor], Tensor]:
    """`select_rows`, with the values in the place of their positions."""
    if not layers:
        return [], gather(values, indexes)
    above, indexes = select_rows(layers[:-1], indexes) if len(layers) > 1 else ([], indexes)
    starts, splits, total = locate_rows(layers[-1], indexes)
    if needs_grad(values) or is_transformed():
        return [*above, splits], gather(values, ranges(splits, total, starts, 1))
    out = empty_rows(values, total)
    copy_rows(splits, total, values, out, source_starts=starts)
    return [*above, splits], out
