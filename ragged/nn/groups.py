"""Rows of like length as dense blocks, for kernels of torch's that need a rectangle."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ragged.indexes import check_size, inverse, ranges
from ragged.operators import is_in_torch_func
from ragged.ops.move import move

_FIXED = 8  # A row costs about as much as if it were this much longer.


class Group(NamedTuple):
    rows: np.ndarray  # Ascending
    sizes: tuple[int, int]  # The longest of each of the two lengths


def host_lengths(splits: Tensor) -> np.ndarray:
    if is_in_torch_func():  # Its tensors give NumPy no memory.
        return np.diff(np.array(splits.tolist(), np.int64))
    return np.diff(splits.cpu().numpy()).astype(np.int64)


def like_lengths(first: np.ndarray, second: np.ndarray, wanted: np.ndarray, call_cost: float) -> list[Group]:
    """Groups the `wanted` rows, for work that is the product of a row's two lengths.

    A group takes in shorter rows until its padding would cost more than another call: `call_cost` of that work.
    """
    rows = np.flatnonzero(wanted)
    if len(rows) == 0:
        return []
    band = (4 * np.log(first[rows] + _FIXED)).astype(np.int64)  # Within one, the second length decides the order.
    rows = rows[np.lexsort((-first[rows], -second[rows], -band))]
    first, second = first[rows], second[rows]
    starts = np.flatnonzero(np.diff(first, prepend=-1) | np.diff(second, prepend=-1))  # Of runs of equal rows
    runs = zip(starts.tolist(), [*starts[1:].tolist(), len(rows)], first[starts].tolist(), second[starts].tolist())
    groups, begin, sizes, work = [], 0, (0, 0), 0
    for start, end, a, b in runs:
        own, grown = (end - start) * (a + _FIXED) * (b + _FIXED), (max(a, sizes[0]), max(b, sizes[1]))
        if (end - begin) * (grown[0] + _FIXED) * (grown[1] + _FIXED) - work - own > call_cost:
            groups.append(Group(np.sort(rows[begin:start]), sizes))
            begin, grown, work = start, (a, b), 0
        sizes, work = grown, work + own
    groups.append(Group(np.sort(rows[begin:]), sizes))
    return sorted(groups, key=lambda group: group.rows[0])  # Rows that come grouped then need no copy.


class Blocks:
    """Lays out the elements of each group as [row][step], padded with zeros. `side` picks one of the two lengths."""

    def __init__(self, splits: Tensor, lengths: np.ndarray, groups: list[Group], side: int) -> None:
        self.lengths, self.device = lengths, splits.device
        self.shapes = [(len(group.rows), group.sizes[side]) for group in groups]
        starts, count, total = np.full(len(lengths), -1), 0, int(lengths.sum())
        for group, (rows, size) in zip(groups, self.shapes):
            starts[group.rows] = count + size * np.arange(rows)
            count += rows * size
        check_size(count + total, "elements, with its padding")
        self.maps = None  # ([slot] -> element, [element] -> slot), with -1 for none
        if count != total or ((starts != lengths.cumsum() - lengths) & (lengths > 0)).any():
            is_left_out = (starts < 0) & (lengths > 0)
            starts[is_left_out] = -1 - lengths[is_left_out]
            slots = ranges(splits, total, self.upload(starts).int(), 1).clamp_(min=-1)
            self.maps = inverse(slots + 1, count + 1)[1:], slots

    def upload(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.device, non_blocking=True)

    def padding(self, group: Group, size: int) -> Tensor | None:
        """[row][step] whether a slot is padding; None if none is."""
        lengths = self.lengths[group.rows]
        return None if lengths.min() == size else self.upload(np.arange(size) >= lengths[:, None])

    def cut(self, values: Tensor) -> list[Tensor]:
        slots = values if self.maps is None else move(values, *self.maps)
        parts = slots.split([rows * size for rows, size in self.shapes]) if len(self.shapes) > 1 else [slots]
        return [part.unflatten(0, shape) for part, shape in zip(parts, self.shapes)]

    def join(self, blocks: list[Tensor]) -> Tensor:
        """The inverse of `cut`. Elements that are in no group get zeros."""
        slots = torch.cat([block.flatten(0, 1) for block in blocks]) if len(blocks) > 1 else blocks[0].flatten(0, 1)
        return slots if self.maps is None else move(slots, self.maps[1], self.maps[0])
