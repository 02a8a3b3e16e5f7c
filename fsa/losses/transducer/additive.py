"""Arc scores where the joiner is a plain sum of the encoder's and the decoder's logits."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fsa.losses.formats import result_dtype
from fsa.losses.transducer.inputs import Transcripts, check_scores, check_shape, transcripts_of
from fsa.losses.transducer.joint import joint_scores, whole_band
from ragged.autograd import first_order_only
from ragged.indexes import check_same_device, materialized
from ragged.launch import C_NAMES, launch, teams_for


def _launch(kernel: str, like: Tensor, items: int, **arguments: Any) -> None:
    launch(f"{kernel}<{C_NAMES[like.dtype]}>", like.device, teams_for(items, like.device), **arguments)


def _product(a: Tensor, b: Tensor) -> Tensor:
    """With `out`, autocast leaves a product in its inputs' precision."""
    return torch.bmm(a, b, out=a.new_empty((len(a), a.shape[1], b.shape[2])))


class _Side(NamedTuple):
    """lm or am, [utterance][row][class], with the top of each row and exp(logits - top)."""

    logits: Tensor
    tops: Tensor
    exps: Tensor

    @staticmethod
    def of(logits: Tensor) -> "_Side":
        tops, exps = logits.new_empty(logits.shape[:2]), torch.empty_like(logits)
        _launch("ShiftedExp", logits, logits.numel(), values=logits, classes=logits.shape[2], tops=tops, exps=exps)
        return _Side(logits, tops, exps)


class _AdditiveScores(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, lm: Tensor, am: Tensor, transcripts: Transcripts, regular: bool) -> tuple[Tensor, Tensor]:
        lm_side, am_side = _Side.of(lm), _Side.of(am)
        symbols, frames = transcripts.extents[:2]
        log_sums = _product(lm_side.exps, am_side.exps.mT)
        px, py = lm.new_empty((len(lm), symbols, frames + regular)), torch.empty_like(log_sums)
        ctx.symbols = transcripts.symbols
        ctx.sizes = {"symbols": symbols, "frames": frames, "emit_frames": px.shape[2]}
        ctx.sizes |= {"classes": lm.shape[2], "blank_class": transcripts.blank}
        inputs = {"symbols": ctx.symbols, "lm": lm, "am": am, "lm_tops": lm_side.tops, "am_tops": am_side.tops}
        items = px.numel() + py.numel()
        _launch("AdditiveScores", lm, items, sizes=ctx.sizes, log_sums=log_sums, px=px, py=py, **inputs)
        ctx.save_for_backward(log_sums, *lm_side, *am_side)
        return px, py

    @staticmethod
    @first_order_only("a transducer loss")
    def backward(ctx: Any, px_grad: Tensor, py_grad: Tensor) -> tuple[Tensor | None, ...]:
        log_sums, *saved = ctx.saved_tensors
        lm, am = _Side(*saved[:3]), _Side(*saved[3:])
        nodes = {"log_sums": log_sums, "px_grad": materialized(px_grad), "py_grad": materialized(py_grad)}
        weights = torch.empty_like(log_sums)
        _launch("AdditiveWeights", weights, weights.numel(), sizes=ctx.sizes, weights=weights, **nodes)

        def gradient(own: _Side, other: _Side) -> Tensor:
            grad = _product(weights.mT if own is am else weights, other.exps)
            _launch(
                "AdditiveGradient",
                grad,
                grad.numel() + weights.numel(),
                sizes=ctx.sizes,
                own_is_am=own is am,
                symbols=ctx.symbols,
                own=own.logits,
                other=other.logits,
                own_tops=own.tops,
                other_tops=other.tops,
                own_exps=own.exps,
                own_grad=grad,
                **nodes,
            )
            return grad

        of_lm, of_am = ctx.needs_input_grad[:2]
        return gradient(lm, am) if of_lm else None, gradient(am, lm) if of_am else None, None, None


def additive_transcripts(
    lm: Tensor, am: Tensor, symbols: Tensor, termination_symbol: int, boundary: Tensor | None, may_wait: bool = True
) -> Transcripts:
    check_scores(am, "am", batch=None, frames=None, classes=None)
    check_scores(lm, "lm", batch=len(am), positions=None, classes=am.shape[2])
    check_same_device(lm=lm.device, am=am.device)
    transcripts = transcripts_of(symbols, termination_symbol, boundary, am, may_wait)
    check_shape(lm, "lm", batch=None, positions=symbols.shape[1] + 1, classes=None)
    return transcripts


def _log_unigram(lm: Tensor) -> Tensor:
    """[class]: the decoder's mean distribution over the batch. As in k2 padding counts, where it is a distribution."""
    counted = lm.detach().amax(2, keepdim=True).isfinite()
    sums = (lm.masked_fill(~counted, 0).softmax(2) * counted).sum((0, 1))
    return (sums / counted.sum().clamp(min=1) + torch.finfo(lm.dtype).tiny).log()


def _lm_only_scores(lm: Tensor, transcripts: Transcripts) -> tuple[Tensor, Tensor]:
    """px and py with one column, which serves for every frame."""
    one_frame = transcripts._replace(extents=transcripts.extents._replace(frames=1)).unbounded()
    emit, blank = joint_scores(lm[:, None], whole_band(lm[:, None], one_frame))
    return emit.mT[:, :-1], blank.mT


def smoothed_scores(
    lm: Tensor, am: Tensor, transcripts: Transcripts, regular: bool, lm_only_scale: float, am_only_scale: float
) -> tuple[Tensor, Tensor]:
    """px and py: a weighted sum of the log-probabilities of lm + am, of lm alone, and of am with a unigram."""
    if not (math.isfinite(lm_only_scale) and math.isfinite(am_only_scale)):
        raise ValueError(f"lm_only_scale and am_only_scale must be finite, not {lm_only_scale} and {am_only_scale}")
    dtype = result_dtype(lm, am)
    lm, am = (materialized(each.to(dtype, copy=each.is_inference())) for each in (lm, am))  # To be saved.
    terms = [(1 - lm_only_scale - am_only_scale, _AdditiveScores.apply(lm, am, transcripts, regular))]
    if lm_only_scale:
        terms.append((lm_only_scale, _lm_only_scores(lm, transcripts)))
    if am_only_scale:
        unigram = _log_unigram(lm).expand_as(lm).contiguous()
        terms.append((am_only_scale, _AdditiveScores.apply(unigram, am, transcripts, regular)))
    px, py = terms[0][1]
    if len(terms) == 1:
        return px, py
    return _mixed([(scale, x) for scale, (x, _) in terms]), _mixed([(scale, y) for scale, (_, y) in terms])


def _mixed(terms: list[tuple[float, Tensor]]) -> Tensor:
    """The sum of scale * scores, in the shape of the first. What one term forbids stays -inf, whatever its scale."""
    (scale, scores), *others = terms
    if all(each > 0 for each, _ in terms):
        total = scores * scale
        for scale, scores in others:
            total.add_(scores, alpha=scale)
        return total
    weighted = [(scores * scale).masked_fill(scores == -math.inf, -math.inf) for scale, scores in terms]
    return sum(weighted[1:], weighted[0])
