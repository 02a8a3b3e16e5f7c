"""Windows that slide along rows, laid out so that one call of a kernel of torch's serves the batch."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from ragged.arguments import checked_count
from ragged.indexes import check_size, gather, inverse, splits_from_sizes
from ragged.operators import is_traced
from ragged.ops.move import move
from ragged.shape import RaggedShape, shape_of

WASTE = 2  # Rows lie end to end unless that takes this many windows for each that is wanted.


def single(value: Any, name: str, lowest: int = 1) -> int:
    """A size that torch takes as a number, or as a tuple of one."""
    return checked_count(value[0] if isinstance(value, (tuple, list)) and len(value) == 1 else value, name, lowest)


class Window(NamedTuple):
    size: int
    stride: int
    dilation: int
    before: int  # Padding
    after: int
    padding_mode: str = "zeros"
    ceil_mode: bool = False

    def span(self) -> int:
        return self.dilation * (self.size - 1) + 1


def _output_shape(shape: RaggedShape, window: Window) -> RaggedShape:
    """A row that is empty, or shorter than a window with its padding, has no outputs."""
    spare = window.before + window.after - window.span()
    if window.stride == 1 and spare == -1:
        return shape
    lengths = shape.row_lengths().long()
    counts = (lengths + (spare + (window.stride - 1) * window.ceil_mode)) // window.stride + 1
    if window.ceil_mode:  # The last window may not begin in the padding after the row.
        counts = counts.minimum((lengths + (window.before - 1)) // window.stride + 1)
    counts = counts.clamp(min=0) * (lengths > 0)
    splits, total = splits_from_sizes(counts)
    return shape_of([splits], total)


def _within(steps: Tensor, lengths: Tensor, mode: str) -> Tensor:
    """The step that each step of a padded row repeats, or one outside the row for a zero."""
    if mode == "replicate":
        return steps.clamp(min=0).minimum(lengths - 1)
    if mode == "circular":
        return steps % lengths.clamp(min=1)
    if mode == "reflect":
        period = (2 * lengths - 2).clamp(min=1)
        return (steps % period).minimum(-steps % period)
    return steps


class Strip:
    """One line of slots that holds every window. `stride` and `dilation` are those that find them there.

    Rows lie end to end with their padding, and windows that span two are dropped. Where those would be most of the
    work, as with a wide dilation over short rows, each window gets slots of its own.
    """

    def __init__(self, shape: RaggedShape, count: int, window: Window) -> None:
        self.shape, self.window = _output_shape(shape, window), window
        splits, outer = shape.row_splits(1).long(), self.shape.row_splits(1).long()
        device, num_rows, rows = splits.device, splits.size(0) - 1, self.shape.row_ids(1).long()
        outputs = torch.arange(rows.size(0), device=device)
        # [output] where its row begins among the elements, that row's length, and the step of its first tap
        self.starts, self.lengths = splits[rows], splits.diff()[rows]
        self.firsts = (outputs - outer[rows]) * window.stride - window.before
        dropped = (window.span() - 1) // window.stride  # For each row
        if is_traced():  # A bound, since a compiler cannot choose a kernel for a size that depends on the data.
            wanted = (count + num_rows * (window.before + window.after)) // window.stride + 2 * num_rows
        else:
            wanted = len(rows)
        self._picks: Tensor | None = None
        if not is_traced() and wanted + num_rows * dropped >= WASTE * wanted:
            self.stride, self.dilation = window.size, 1
            check_size(wanted * window.size, "elements in its windows")
            steps = self.firsts[:, None] + window.dilation * torch.arange(window.size, device=device)
            starts, lengths = self.starts[:, None], self.lengths[:, None]
        else:
            self.stride, self.dilation = window.stride, window.dilation
            size = (wanted + num_rows * dropped) * window.stride + window.span()
            slots = torch.arange(check_size(size, "elements, with its padding"), device=device)
            begins = (outer + dropped * torch.arange(num_rows + 1, device=device)) * window.stride  # [row + 1]
            owners = torch.searchsorted(begins, slots, right=True) - 1
            steps = slots - begins[owners] - window.before
            starts, lengths = splits[owners], functional.pad(splits.diff(), (0, 1))[owners]
            self._picks = (outputs + rows * dropped).int()
        steps = _within(steps, lengths, window.padding_mode)
        sources = torch.where((steps >= 0) & (steps < lengths), starts + steps, -1).flatten().int()
        # [slot] -> element, or -1. A kernel needs a window even where no row has one.
        self.sources = functional.pad(sources, (0, window.size), value=-1) if self._picks is None else sources

    def fill(self, values: Tensor, filler: float = 0) -> Tensor:
        """[1][channel][1][slot], stored with the channels last, as `values` are."""
        if self._picks is None or filler or self.window.padding_mode != "zeros":
            slots = gather(values, self.sources, filler)
        else:
            slots = move(values, self.sources, inverse(self.sources + 1, values.size(0) + 1)[1:])
        return slots[None, None].permute(0, 3, 1, 2)

    def outputs(self, result: Tensor) -> Tensor:
        """[output][channel], from a kernel's [1][channel][1][window]."""
        windows = result.permute(0, 2, 3, 1).flatten(0, 2)
        if self._picks is None:
            return windows[:-1].contiguous()
        return move(windows, self._picks, inverse(self._picks, windows.size(0)))
