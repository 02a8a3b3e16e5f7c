"""Choosing a few nodes in each frame, and fetching the joiner's inputs for them."""

import math
import operator
import warnings
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from fsa.losses.formats import result_dtype
from fsa.losses.opaque import opaque
from fsa.losses.transducer.inputs import Extents, check_entries, check_ints, check_px_and_py, check_scores, extents_of
from fsa.losses.transducer.recursion import grid_layout
from ragged.arguments import checked
from ragged.indexes import check_same_device, check_size, gather, materialized, uploaded
from ragged.launch import C_NAMES, launch, teams_for


def _usable_width(s_range: int, extents: Extents, regular: bool) -> int:
    """A regular path climbs at most width - 1 symbols in a frame, and must have room to reach the last.

    A GPU is not waited for, so there the padded sizes stand for every utterance. One that needs more room has no path.
    """
    if not hasattr(s_range, "__index__"):
        raise TypeError(f"s_range must be an integer, not {type(s_range).__name__}")
    if (width := operator.index(s_range)) < 1:
        raise ValueError(f"s_range must be at least 1, not {s_range}")
    if regular and extents.on_host is None:
        width = max(width, (extents.symbols - 1) // extents.frames + 2 if extents.frames else 1)
    elif regular and extents.on_host is not None and len(extents.on_host):
        symbols, frames = extents.beside(extents.on_host).lengths()
        needed = (symbols - 1).div(frames.clamp(min=1), rounding_mode="trunc") + 2
        width = max(width, int(needed.masked_fill(frames == 0, 1).max()))
    return min(width, extents.symbols + 1)


def _least_from_here_on(values: Tensor) -> Tensor:
    return values.flip(1).cummin(1).values.flip(1)


def _connected(starts: Tensor, extents: Extents, width: int, climb: int) -> Tensor:
    """Move `starts` so that they hold the first and last nodes, never fall, and rise by at most `climb` a frame."""
    frames = torch.arange(extents.frames, device=starts.device)
    s_begin, t_begin, s_end, t_end = extents.boundary.long()[:, :, None].unbind(1)
    last = (s_end - width + 1).clamp(min=0)
    starts = _least_from_here_on(torch.where(frames < t_end - 1, starts, last))
    highest = torch.minimum(s_begin, last) + climb * (frames - t_begin)
    return (highest - _least_from_here_on(highest - starts).clamp(min=0)).clamp(min=0)


def best_ranges(px_grad: Tensor, py_grad: Tensor, boundary: Tensor | None, s_range: int, by_both_arcs: bool) -> Tensor:
    return _best_ranges(px_grad.detach(), py_grad.detach(), boundary, s_range, by_both_arcs, is_dynamo_compiling())[0]


def _fake_ranges(px_grad: Tensor, py_grad: Tensor, boundary: Tensor | None, s_range: int, *_: bool) -> list[Tensor]:
    batch, positions, frames = py_grad.shape
    return [py_grad.new_empty(batch, frames, torch.sym_min(s_range, positions), dtype=torch.int64)]


@opaque(_fake_ranges, lambda *_: True)
def _best_ranges(
    px_grad: Tensor, py_grad: Tensor, boundary: Tensor | None, s_range: Any, by_both_arcs: bool, is_fixed: bool
) -> list[Tensor]:
    check_px_and_py(px_grad, py_grad, "px_grad", "py_grad")
    (batch, symbols, emit_frames), frames, device = px_grad.shape, py_grad.shape[2], px_grad.device
    extents, regular = extents_of(boundary, batch, symbols, frames, device, may_wait=False), emit_frames > frames
    width, dtype = _usable_width(s_range, extents, regular), result_dtype(px_grad, py_grad)
    if is_fixed and width > s_range:
        raise ValueError(f"s_range must be {width} to leave every utterance a path, and torch.compile cannot raise it")
    starts = torch.empty((batch, frames), dtype=torch.int64, device=device)
    launch(
        f"BestWindows<{C_NAMES[dtype]}>",
        device,
        teams_for(py_grad.numel(), device),
        grid=grid_layout(px_grad, py_grad),
        boundaries=extents.boundary,
        px_grad=materialized(px_grad.to(dtype)),
        py_grad=materialized(py_grad.to(dtype)),
        width=width,
        by_both_arcs=by_both_arcs,
        starts=starts,
    )
    starts = _connected(starts, extents, width, width - 1 if regular else 1)
    return [starts[:, :, None] + torch.arange(width, device=device)]


def _warned(ranges: Tensor, s_range: int) -> Tensor:
    if not is_dynamo_compiling() and ranges.shape[2] != s_range:
        why = "raised, to leave every utterance a path" if ranges.shape[2] > s_range else "lowered to symbols + 1"
        warnings.warn(f"s_range={s_range} was {why}; read the width from ranges.shape[2]", stacklevel=4)
    return ranges


@checked
def get_rnnt_prune_ranges(px_grad: Tensor, py_grad: Tensor, boundary: Tensor | None, s_range: int) -> Tensor:
    """int64 [B, T, R]: for each frame, the R consecutive values of s that hold most of the occupancy.

    The ranges are joined up so that a path runs through them. R is `s_range`, unless a regular transducer needs
    more to fit its symbols into its frames, and is at most S + 1. A change is warned of. A `boundary` on a GPU is not
    read: R then fits the padded S and T, and an utterance that needs more has no path.

    `px_grad` and `py_grad` are the occupancies from `rnnt_loss_simple`, and `boundary` is as for `rnnt_loss`.
    """
    return _warned(best_ranges(px_grad, py_grad, boundary, s_range, by_both_arcs=False), s_range)


@checked
def get_rnnt_prune_ranges_deprecated(px_grad: Tensor, py_grad: Tensor, boundary: Tensor | None, s_range: int) -> Tensor:
    """Ranges as for `get_rnnt_prune_ranges`, by k2's older measure: the occupancy of all arcs that leave one."""
    return _warned(best_ranges(px_grad, py_grad, boundary, s_range, by_both_arcs=True), s_range)


@checked
def do_rnnt_pruning(am: Tensor, lm: Tensor, ranges: Tensor) -> tuple[Tensor, Tensor]:
    """The joiner's inputs at the nodes in `ranges`, each [B, T, R, width].

    The first is a view of `am`, [B, T, width]. The second is gathered from `lm`, [B, S + 1, width]. Where
    `ranges` is on a GPU, an entry out of range gives NaN.
    """
    check_scores(am, "am", batch=None, frames=None, width=None)
    check_scores(lm, "lm", batch=len(am), positions=None, width=None)
    check_ints(ranges, "ranges", batch=len(am), frames=am.shape[1], s_range=None)
    check_same_device(am=am.device, lm=lm.device)
    batch, positions, width = lm.shape
    check_size(batch * positions, "rows of lm")
    outside = (ranges < 0) | (ranges >= positions)
    if not is_dynamo_compiling() and (ranges.is_cpu or ranges.device != lm.device):
        check_entries(ranges, "ranges", outside, f"out of range for lm's {positions} rows")
    rows = (ranges + positions * torch.arange(batch, device=ranges.device)[:, None, None]).masked_fill(outside, -1)
    lm_pruned = gather(lm.flatten(0, 1), uploaded(rows.flatten().int(), lm.device), math.nan).view(*ranges.shape, width)
    return am[:, :, None].expand(-1, -1, ranges.shape[2], -1), lm_pruned
