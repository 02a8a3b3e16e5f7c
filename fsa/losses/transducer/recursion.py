"""The sum over all monotonic alignments, and each arc's occupancy."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fsa.losses.formats import result_dtype
from fsa.losses.transducer.inputs import Extents, check_px_and_py, extents_of
from ragged.autograd import first_order_only
from ragged.indexes import materialized, needs_grad
from ragged.launch import C_NAMES, eager, lanes_for, launch

Occupancies = tuple[Tensor, Tensor]


def grid_layout(px: Tensor, py: Tensor) -> dict[str, Any]:
    return {"symbols": px.shape[1], "frames": py.shape[2], "emit_frames": px.shape[2]}


def band_layout(starts: Tensor, width: int) -> dict[str, Any]:
    return {"starts": starts, "frames": starts.shape[1], "width": width}


class _Recursion(torch.autograd.Function):
    """The occupancies are the gradient, so the forward pass finds them and the backward pass only scales them."""

    @staticmethod
    def forward(
        ctx: Any, emit: Tensor, blank: Tensor, starts: Tensor | None, extents: Extents, regular: bool, occupancy: bool
    ) -> tuple[Tensor, ...]:
        device, batch = emit.device, len(emit)
        lanes, max_waves, max_nodes = lanes_for(batch, device), extents.frames + extents.symbols, extents.symbols + 2
        totals = emit.new_empty(batch)
        emit_occupancy, blank_occupancy = (each.new_zeros(each.shape if occupancy else 0) for each in (emit, blank))
        launch(
            f"TransducerRecursion<{C_NAMES[emit.dtype]}, {'Grid' if starts is None else 'Band'}Layout>",
            device,
            batch,
            layout=grid_layout(emit, blank) if starts is None else band_layout(starts, emit.shape[2]),
            boundaries=extents.boundary,
            emit=materialized(emit),
            blank=materialized(blank),
            skew=regular,
            max_waves=max_waves,
            max_nodes=max_nodes,
            wave_ends=emit.new_empty((lanes, max_waves, 2), dtype=torch.int32),
            sums=emit.new_empty((lanes, 3, max_nodes), dtype=torch.float64),
            shares=emit.new_empty((lanes, 2, max_nodes)),
            totals=totals,
            wants_occupancy=occupancy,
            emit_occupancy=emit_occupancy,
            blank_occupancy=blank_occupancy,
        )
        tether = totals.new_empty(0)  # For `first_order_only`.
        ctx.save_for_backward(emit_occupancy, blank_occupancy, tether)
        ctx.mark_non_differentiable(emit_occupancy, blank_occupancy)
        ctx.set_materialize_grads(False)
        return totals, emit_occupancy, blank_occupancy, tether

    @staticmethod
    @first_order_only("a transducer loss")
    def backward(ctx: Any, grad: Tensor | None, *_: None) -> tuple[Tensor | None, ...]:
        grads = [None if grad is None else occupancy * grad[:, None, None] for occupancy in ctx.saved_tensors[:2]]
        return *grads, None, None, None, None


def grid_totals(px: Tensor, py: Tensor, extents: Extents, return_grad: bool) -> tuple[Tensor, Occupancies]:
    """[utterance] totals, and occupancies that are only meaningful with `return_grad`."""
    occupancy = bool(return_grad) or needs_grad(px) or needs_grad(py)
    totals, px_grad, py_grad, _ = _Recursion.apply(px, py, None, extents, px.shape[2] > py.shape[2], occupancy)
    return extents.spoiled(totals), (px_grad, py_grad)


def band_totals(emit: Tensor, blank: Tensor, starts: Tensor, extents: Extents, regular: bool) -> Tensor:
    """[utterance] totals of scores laid out as [utterance][frame][slot], where slot 0 is s = `starts`."""
    return extents.spoiled(_Recursion.apply(emit, blank, starts, extents, regular, needs_grad(emit))[0])


@eager
def mutual_information_recursion(
    px: Tensor, py: Tensor, boundary: Tensor | None = None, return_grad: bool = False
) -> Tensor | tuple[Tensor, Occupancies]:
    """The log of the sum over paths from (s_begin, t_begin) to (s_end, t_end), for each of B utterances.

    `py[b, s, t]`, of shape [B, S + 1, T], scores the step from (s, t) to (s, t + 1). `px[b, s, t]` scores the
    step to (s + 1, t) if its shape is [B, S, T + 1], and to (s + 1, t + 1) if it is [B, S, T].
    With `return_grad` the result is `(totals, (px_grad, py_grad))`: the probability that a path takes each step.

    Row b of `boundary`, [B, 4], is (s_begin, t_begin, s_end, t_end), by default (0, 0, S, T).

    >>> mutual_information_recursion(torch.zeros(1, 2, 3), torch.zeros(1, 3, 2)).exp().round()  # 4 choose 2
    tensor([6.])
    """
    check_px_and_py(px, py)
    extents, dtype = extents_of(boundary, len(px), px.shape[1], py.shape[2], px.device), result_dtype(px, py)
    totals, occupancies = grid_totals(px.to(dtype), py.to(dtype), extents, return_grad)
    return (totals, occupancies) if return_grad else totals


@eager
def joint_mutual_information_recursion(
    px: Sequence[Tensor], py: Sequence[Tensor], boundary: Tensor | None = None
) -> Tensor:
    """The recursion on `sum(px)` and `sum(py)`, with its total split among the N terms: [N, B].

    Row n is the expected score of term n over paths, and row 0 also takes their entropy, so that the rows add up
    to the total. The split is for diagnostics: only the sum of the rows has a true gradient.

    The terms and `boundary` are as for `mutual_information_recursion`.
    """
    if len(px) != len(py) or len(px) == 0:
        raise ValueError(f"px and py must hold the same number of terms, at least one, not {len(px)} and {len(py)}")
    for n, (x, y) in enumerate(zip(px, py)):
        check_px_and_py(x, y, f"px[{n}]", f"py[{n}]")
        if (x.shape, y.shape, x.device) != (px[0].shape, py[0].shape, px[0].device):
            raise ValueError(f"px[{n}] and py[{n}] must have the shapes and the device of px[0] and py[0]")
    dtype = result_dtype(*px, *py)
    terms = [torch.stack([term.to(dtype) for term in side]) for side in (px, py)]  # [term][utterance][s][t]
    extents = extents_of(boundary, len(px[0]), px[0].shape[1], py[0].shape[2], px[0].device)
    totals, occupancies = grid_totals(terms[0].detach().sum(0), terms[1].detach().sum(0), extents, True)
    of_px, of_py = ((side.masked_fill(used == 0, 0) * used).sum((2, 3)) for side, used in zip(terms, occupancies))
    expected = of_px + of_py
    return torch.cat([expected[:1] + (totals - expected.detach().sum(0)), expected[1:]])
