"""Pruned transducer training in one call."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from fsa.core.dense import checked_lengths
from fsa.losses.transducer.inputs import Extents, check_ints, check_scores
from fsa.losses.transducer.losses import rnnt_loss_pruned, rnnt_loss_smoothed
from fsa.losses.transducer.pruning import best_ranges, do_rnnt_pruning
from ragged.arguments import checked
from ragged.indexes import check_same_device, uploaded


class TransducerLosses(NamedTuple):
    """What `pruned_transducer_loss` returns. Train on a weighted sum of the two, such as `0.5 * simple + pruned`."""

    simple: Tensor
    pruned: Tensor


def _zero_padded(inputs: Tensor, name: str, used: Tensor) -> Tensor:
    """NaN in padding would reach the joiner's weights, even with a zero gradient."""
    check_scores(inputs, name, batch=len(used), rows=used.shape[1], width=None)
    check_same_device(**{name: inputs.device, "am": used.device})
    return torch.where(used[:, :, None], inputs, 0)


def _lengths(given: Tensor | Sequence[int], name: str, am: Tensor, most: int) -> Tensor:
    """Checked, and on the host; unless that would take a wait, or break a compiled graph."""
    if not (is_dynamo_compiling() or (isinstance(given, Tensor) and given.is_cuda and given.device == am.device)):
        return checked_lengths(given, len(am), name, most)
    lengths = given if isinstance(given, Tensor) else torch.tensor(given, device="cpu")
    check_ints(
        lengths if lengths.is_floating_point() or lengths.dtype == torch.bool else lengths.long(), name, batch=len(am)
    )
    return lengths.long()


@checked
def pruned_transducer_loss(
    lm: Tensor,
    am: Tensor,
    symbols: Tensor,
    symbol_lengths: Tensor | Sequence[int],
    frame_lengths: Tensor | Sequence[int],
    joiner: Callable[[Tensor, Tensor], Tensor],
    *,
    joiner_lm: Tensor | None = None,
    joiner_am: Tensor | None = None,
    termination_symbol: int = 0,
    s_range: int = 5,
    lm_only_scale: float = 0.25,
    am_only_scale: float = 0.0,
    rnnt_type: str = "regular",
    delay_penalty: float = 0.0,
    reduction: str = "mean",
    use_hat_loss: bool = False,
    zero_infinity: bool = False,
) -> TransducerLosses:
    """The simple and the pruned transducer loss in one call, running the real `joiner` at only a few nodes.

    `lm`, [B, S + 1, C], and `am`, [B, T, C], give the simple loss, which picks about `s_range` nodes in each frame.
    `joiner(am_pruned, lm_pruned)` returns the logits at those nodes, [B, T, R, C]. Its inputs are taken from
    `joiner_am`, [B, T, any], and `joiner_lm`, [B, S + 1, any], which default to `am` and `lm`. `symbol_lengths` and
    `frame_lengths` are [B]. The scales are as for `rnnt_loss_smoothed`, `use_hat_loss` is as for `rnnt_loss_pruned`,
    and the rest is as for `rnnt_loss`.

    >>> lm, am = torch.zeros(1, 2, 4), torch.zeros(1, 2, 4)
    >>> losses = pruned_transducer_loss(lm, am, torch.tensor([[3]]), [1], [2], torch.add)
    >>> losses.pruned.exp().round()  # 2 paths of 3 steps: 4^3 / 2
    tensor(32.)
    """
    check_scores(am, "am", batch=None, frames=None, classes=None)
    check_ints(symbols, "symbols", batch=len(am), symbols=None)
    if not callable(joiner):
        raise TypeError(f"joiner must be callable, not {type(joiner).__name__}")
    ends = [
        _lengths(symbol_lengths, "symbol_lengths", am, symbols.shape[1]),
        _lengths(frame_lengths, "frame_lengths", am, am.shape[1]),
    ]
    if ends[0].device != ends[1].device:
        ends = [uploaded(each, am.device) for each in ends]
    boundary = torch.nn.functional.pad(torch.stack(ends, 1), (2, 0))
    options = boundary, rnnt_type, delay_penalty, reduction
    simple, (px_grad, py_grad) = rnnt_loss_smoothed(
        lm, am, symbols, termination_symbol, lm_only_scale, am_only_scale, *options, True, zero_infinity=zero_infinity
    )
    ranges = best_ranges(px_grad, py_grad, boundary, s_range, by_both_arcs=False)
    extents = Extents(symbols.shape[1], am.shape[1], uploaded(boundary, am.device))
    joiner_am = _zero_padded(am if joiner_am is None else joiner_am, "joiner_am", extents.used_frames())
    joiner_lm = _zero_padded(lm if joiner_lm is None else joiner_lm, "joiner_lm", extents.used_positions())
    logits = joiner(*do_rnnt_pruning(joiner_am, joiner_lm, ranges))
    check_scores(
        logits, "the joiner's result", batch=len(am), frames=am.shape[1], s_range=ranges.shape[2], classes=None
    )
    pruned = rnnt_loss_pruned(
        logits, symbols, ranges, termination_symbol, *options, use_hat_loss, zero_infinity=zero_infinity
    )
    return TransducerLosses(simple, pruned)
