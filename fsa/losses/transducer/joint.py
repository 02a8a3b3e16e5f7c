"""Arc scores from a joiner's logits, with the log-softmax and the gather in one pass."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fsa.losses.formats import FORMATS, result_dtype
from fsa.losses.transducer.inputs import Transcripts, band_starts, check_scores, check_shape, transcripts_of
from fsa.losses.transducer.recursion import band_layout
from ragged.autograd import first_order_only
from ragged.indexes import materialized
from ragged.launch import launch, teams_for


class Band(NamedTuple):
    """Which nodes the logits, [utterance][frame][slot][class], belong to."""

    transcripts: Transcripts
    starts: Tensor  # int32 [utterance][frame] -> the s of slot 0


def whole_band(logits: Tensor, transcripts: Transcripts) -> Band:
    return Band(transcripts, logits.new_zeros(logits.shape[:2], dtype=torch.int32))


def unpruned_band(
    logits: Tensor, symbols: Tensor, termination_symbol: int, boundary: Tensor | None, may_wait: bool = True
) -> Band:
    check_scores(logits, "logits", batch=None, frames=None, positions=None, classes=None)
    transcripts = transcripts_of(symbols, termination_symbol, boundary, logits, may_wait)
    check_shape(logits, "logits", batch=None, frames=None, positions=symbols.shape[1] + 1, classes=None)
    return whole_band(logits, transcripts)


def pruned_band(
    logits: Tensor,
    symbols: Tensor,
    ranges: Tensor,
    termination_symbol: int,
    boundary: Tensor | None,
    may_wait: bool = True,
) -> Band:
    check_scores(logits, "logits", batch=None, frames=None, s_range=None, classes=None)
    transcripts = transcripts_of(symbols, termination_symbol, boundary, logits, may_wait)
    starts, extents = band_starts(ranges, transcripts.extents, logits.shape[2], may_wait)
    return Band(transcripts._replace(extents=extents), starts)


def _launch(kernel: str, logits: Tensor, band: Band, hat: bool, **arguments: Tensor) -> None:
    transcripts = band.transcripts
    rows = {
        "band": band_layout(band.starts, logits.shape[2]),
        "boundaries": transcripts.extents.boundary,
        "symbols": transcripts.symbols,
        "num_symbols": transcripts.extents.symbols,
        "classes": logits.shape[3],
        "blank_class": transcripts.blank,
        "hat": hat,
    }
    kernel, teams = f"{kernel}<{FORMATS[logits.dtype]}>", teams_for(logits.numel(), logits.device)
    launch(kernel, logits.device, teams, rows=rows, logits=materialized(logits), **arguments)


class _JointScores(torch.autograd.Function):
    """Keeps the caller's own logits, and two numbers a row, from which the backward pass finds the softmax again."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, band: Band, hat: bool) -> tuple[Tensor, Tensor]:
        rows, dtype = logits.shape[:3], result_dtype(logits)
        emit, blank, normalizers = (logits.new_empty(shape, dtype=dtype) for shape in (rows, rows, (*rows, 2)))
        _launch("JointScores", logits, band, hat, normalizers=normalizers, emit=emit, blank=blank)
        ctx.band, ctx.hat = band, hat
        ctx.save_for_backward(logits, normalizers)
        return emit, blank

    @staticmethod
    @first_order_only("a transducer loss")
    def backward(ctx: Any, emit_grad: Tensor, blank_grad: Tensor) -> tuple[Tensor, None, None]:
        logits, normalizers = ctx.saved_tensors
        grads = {"emit_grad": materialized(emit_grad), "blank_grad": materialized(blank_grad)}
        out = logits.new_empty(logits.shape)
        _launch("JointGradient", logits, ctx.band, ctx.hat, normalizers=normalizers, logits_grad=out, **grads)
        return out, None, None


def joint_scores(logits: Tensor, band: Band, hat: bool = False) -> tuple[Tensor, Tensor]:
    """The log-probabilities of each node's symbol and of its blank, [utterance][frame][slot]; -inf in padding."""
    if hat and band.transcripts.blank != 0:
        raise ValueError(f"HAT needs a termination_symbol of 0, not {band.transcripts.blank}")
    return _JointScores.apply(logits, band, bool(hat))


def constrained(emit: Tensor, blank: Tensor) -> Tensor:
    """A symbol also pays for the blank of the node above, which the last slot does not have."""
    return emit + torch.nn.functional.pad(blank[:, :, 1:], (0, 1), value=-math.inf)
