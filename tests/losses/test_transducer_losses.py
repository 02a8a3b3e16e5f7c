import math

import pytest
import torch
from torch.testing import assert_close

import fsa
import transducer_oracle as oracle
from ragged.launch import launcher
from transducer_oracle import TYPES, assert_same_with_gradients, batch, joined, noise, within

DTYPES = [torch.float16, torch.bfloat16, torch.float32, torch.float64]


def sloping_ranges(symbols, frames, width=3):
    """Ranges that rise by one a frame."""
    width = min(width, symbols.shape[1] + 1)
    starts = torch.arange(frames).clamp(max=symbols.shape[1] + 1 - width)
    return (starts[:, None] + torch.arange(width)).expand(len(symbols), -1, -1).to(symbols.device)


def pruned(lm, am, symbols, **options):
    ranges = sloping_ranges(symbols, am.shape[1])
    return fsa.rnnt_loss_pruned(within(joined(lm, am), ranges), symbols, ranges, **options)


def recipe(lm, am, symbols, boundary, **options):
    return sum(fsa.pruned_transducer_loss(lm, am, symbols, boundary[:, 2], boundary[:, 3], torch.add, **options))


LOSSES = {
    "full": lambda lm, am, symbols, **options: fsa.rnnt_loss(joined(lm, am), symbols, **options),
    "simple": fsa.rnnt_loss_simple,
    "smoothed": fsa.rnnt_loss_smoothed,
    "pruned": pruned,
    "hat": lambda *inputs, **options: pruned(*inputs, use_hat_loss=True, **options),
    "recipe": recipe,
}


def run(name, lm, am, symbols, boundary, **options):
    """The losses, and the gradients of their sum."""
    inputs = lm.detach().requires_grad_(), am.detach().requires_grad_()
    losses = LOSSES[name](*inputs, symbols, termination_symbol=0, boundary=boundary, reduction="none", **options)
    return losses, *torch.autograd.grad(losses.sum(), inputs)


@pytest.mark.kernels
@pytest.mark.parametrize(("seed", "delay_penalty"), [(0, 0.0), (1, 0.3)])
@pytest.mark.parametrize("rnnt_type", TYPES)
@pytest.mark.parametrize("name", ["full", "simple", "smoothed", "pruned", "hat"])
def test_losses_and_gradients_equal_the_sum_over_every_path(device, name, rnnt_type, seed, delay_penalty):
    lm, am, symbols, boundary = batch(seed, device, [(3, 4), (2, 3), (1, 1)], classes=5 + 30 * seed)
    blank = 0 if name == "hat" else 2 * seed
    log_probs = oracle.hat(joined(lm, am)) if name == "hat" else joined(lm, am).log_softmax(-1)
    log_probs = oracle.smoothed(lm, am, 0.1, 0.1) if name == "smoothed" else log_probs
    ranges = sloping_ranges(symbols, 4) if name in ("pruned", "hat") else None
    expected = oracle.losses(log_probs, symbols, blank, boundary, rnnt_type, delay_penalty, ranges)
    options = {"rnnt_type": rnnt_type, "delay_penalty": delay_penalty, "reduction": "none"}
    found = LOSSES[name](lm, am, symbols, termination_symbol=blank, boundary=boundary, **options)
    assert expected.isfinite().all()
    assert_same_with_gradients(found, expected, (lm, am))


@pytest.mark.kernels
@pytest.mark.parametrize("classes", [31, 32, 255, 1025])  # On a GPU a row has a worker, a warp or a team.
def test_the_full_loss_is_right_for_any_number_of_classes(device, classes, monkeypatch):
    monkeypatch.setitem(launcher.ITEMS_PER_TEAM, device.type, 10 * classes)  # More rows than a team has warps.
    lm, am, symbols, boundary = batch(0, device, [(2, 3), (1, 2)], classes=classes)
    expected = oracle.losses(joined(lm, am).log_softmax(-1), symbols, 0, boundary, "regular", 0.0, None)
    found = fsa.rnnt_loss(joined(lm, am).float(), symbols, 0, boundary, reduction="none")
    found, expected = ([each.double(), *torch.autograd.grad(each.sum(), (lm, am))] for each in (found, expected))
    assert_close(found, expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("rnnt_type", TYPES)
@pytest.mark.parametrize("name", LOSSES)
def test_losses_pass_gradcheck(device, name, rnnt_type):
    lm, am, symbols, boundary = batch(2, device, [(3, 4), (2, 3)], classes=3)
    options = {"termination_symbol": 0, "boundary": boundary, "rnnt_type": rnnt_type, "delay_penalty": 0.1}
    assert torch.autograd.gradcheck(lambda *x: LOSSES[name](*x, symbols, **options), (lm, am), nondet_tol=1e-12)


@pytest.mark.parametrize("rnnt_type", TYPES)
def test_px_and_py_hold_the_log_probabilities_of_each_node(device, rnnt_type):
    lm, am, symbols, boundary = batch(3, device)
    logits, ranges = joined(lm, am), sloping_ranges(symbols, 4)
    outside = torch.ones_like(logits[..., 0], dtype=torch.bool).scatter(2, ranges, False)[..., None]
    plain, in_band = logits.log_softmax(-1), (within(logits, ranges), symbols, ranges, 0, boundary, rnnt_type)
    for found, log_probs in [
        (fsa.get_rnnt_logprobs(lm, am, symbols, 0, rnnt_type, boundary), plain),
        (fsa.get_rnnt_logprobs_joint(logits, symbols, 0, rnnt_type, boundary), plain),
        (fsa.get_rnnt_logprobs_pruned(*in_band), plain.masked_fill(outside, -math.inf)),
        (fsa.get_hat_logprobs_pruned(*in_band), oracle.hat(logits).masked_fill(outside, -math.inf)),
        (
            fsa.get_rnnt_logprobs_smoothed(lm, am, symbols, 0, 0.75, 0.25, boundary, rnnt_type),
            oracle.smoothed(lm, am, 0.75, 0.25),
        ),
    ]:
        py = log_probs[..., 0].mT
        px = log_probs[:, :, :-1].gather(3, symbols[:, None, :, None].expand(-1, 4, -1, 1))[..., 0].mT
        if rnnt_type == "regular":
            px = torch.nn.functional.pad(px, (0, 1), value=-math.inf)
            at_end = torch.arange(5, device=device) == boundary[:, 3, None, None]
            assert_close(fsa.fix_for_boundary(px, boundary), px := px.masked_fill(at_end, -math.inf))
        assert_same_with_gradients(found[0], px + py[:, 1:] if rnnt_type == "constrained" else px, (lm, am))
        assert_same_with_gradients(found[1], py, (lm, am))


def test_more_symbols_than_frames(device):
    logits, symbols = noise(4, 1, 2, 5, 5, device=device, dtype=torch.float32), torch.tensor([[1, 4, 2, 3]])
    expected = oracle.losses(logits.log_softmax(-1), symbols, 0, torch.tensor([[0, 0, 4, 2]]))
    assert_same_with_gradients(fsa.rnnt_loss(logits, symbols, termination_symbol=0), expected[0], logits)


def test_simple_loss_is_exact_when_each_network_is_sure_of_a_different_class(device):
    am = torch.tensor([[[0.0, -120.0, -120.0]] * 2], device=device, requires_grad=True)
    lm = torch.tensor([[[-120.0, 0.0, -120.0]] * 2], device=device, requires_grad=True)
    symbols = torch.tensor([[1]])
    expected = oracle.losses(joined(lm, am).log_softmax(-1), symbols, 0, torch.tensor([[0, 0, 1, 2]]))
    assert_same_with_gradients(fsa.rnnt_loss_simple(lm, am, symbols, 0), expected[0], (lm, am), rtol=0, atol=1e-4)


@pytest.mark.kernels
@pytest.mark.parametrize(("dtype", "spread"), [(torch.float32, 20), (torch.float32, 100), (torch.float64, 300)])
def test_smoothed_loss_is_exact_when_only_some_sums_underflow(device, dtype, spread):
    lm, am, symbols, boundary = batch(5, device, classes=20)
    lm, am = (spread * lm).to(dtype), (spread * am).to(dtype)
    found = fsa.rnnt_loss_smoothed(lm, am, symbols, 0, 0.25, 0.0, boundary, reduction="none")
    log_probs = 0.75 * joined(lm.double(), am.double()).log_softmax(-1) + 0.25 * lm.log_softmax(-1)[:, None]
    assert_same_with_gradients(found, oracle.losses(log_probs, symbols, 0, boundary), (lm, am), rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize("junk", [math.nan, math.inf, -math.inf, 1e30])
@pytest.mark.parametrize("rnnt_type", TYPES)
@pytest.mark.parametrize("name", LOSSES)
def test_padding_does_not_matter(device, name, rnnt_type, junk):
    lm, am, symbols, boundary = batch(6, device, [(3, 4), (2, 3), (1, 1)])
    options = {"rnnt_type": rnnt_type, **({"am_only_scale": 0.0} if name == "smoothed" else {})}
    expected = run(name, lm, am, symbols, boundary, **options)
    for b, (_, _, s_end, t_end) in enumerate(boundary.tolist()):
        lm.data[b, s_end + 1 :] = am.data[b, t_end:] = junk
        symbols[b, s_end:] = -1 if b == 1 else 2**40
    assert_close(run(name, lm, am, symbols, boundary, **options), expected)
    assert all(each.isfinite().all() for each in run(name, lm, am, symbols, boundary))  # The unigram sees padding.


@pytest.mark.parametrize("cause", ["too few frames", "no frames", "masked symbol", "masked frame"])
@pytest.mark.parametrize("name", LOSSES)
def test_an_utterance_with_no_path_has_an_infinite_loss_and_no_gradient(device, name, cause):
    lm, am, symbols, boundary = batch(7, device, [(3, 4), (3, 4)])
    options = {"rnnt_type": "modified" if cause == "too few frames" else "regular"}
    if name == "smoothed":
        options["am_only_scale"] = 0.0  # Its lm is sound, and so would count in the batch's unigram.
    boundary[0, 3], symbols[0, 1] = {"too few frames": 2, "no frames": 0}.get(cause, 4), 2
    if cause.startswith("masked"):
        am.data[(0, slice(None), 2) if cause == "masked symbol" else (0, 1)] = -math.inf
    alone = run(name, lm[1:], am[1:], symbols[1:], boundary[1:], **options)
    for zero_infinity in (False, True):
        loss, lm_grad, am_grad = run(name, lm, am, symbols, boundary, zero_infinity=zero_infinity, **options)
        assert loss[0] == (0 if zero_infinity else math.inf)
        assert not lm_grad[0].any() and not am_grad[0].any()
        assert_close((loss[1:], lm_grad[1:], am_grad[1:]), alone)


@pytest.mark.parametrize("sizes", [(0, 2, 3), (2, 0, 3), (2, 0, 0), (2, 2, 0)], ids=str)
@pytest.mark.parametrize("name", LOSSES)
def test_empty_batches_transcripts_and_utterances(device, name, sizes):
    count, length, frames = sizes
    lm, am = (torch.zeros(count, rows, 2, device=device) for rows in (length + 1, frames))
    symbols = torch.ones(count, length, dtype=torch.int32, device=device)
    boundary = torch.tensor([0, 0, length, frames], dtype=torch.int32, device=device).expand(count, 4)
    losses, lm_grad, am_grad = run(name, lm, am, symbols, boundary)
    expected = math.inf if length else frames * math.log(2) * (2 if name == "recipe" else 1)
    assert losses.tolist() == pytest.approx([expected] * count)
    assert lm_grad.isfinite().all() and am_grad.isfinite().all() and (frames or not lm_grad.any())


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("autocast", [False, True])
def test_every_dtype_is_computed_in_at_least_float32(device, dtype, autocast):
    lm, am, symbols, boundary = batch(8, device, classes=37)
    lm, am, logits = (x.detach().to(dtype).requires_grad_() for x in (lm, am, joined(lm, am)))
    with torch.autocast(device.type, torch.bfloat16, enabled=autocast):
        full = fsa.rnnt_loss(logits, symbols, 0, boundary, reduction="sum")
        smooth = fsa.rnnt_loss_smoothed(lm, am, symbols, 0, boundary=boundary, reduction="sum")
        grads = torch.autograd.grad(full + smooth, (logits, lm, am))
    log_probs = logits.double().log_softmax(-1), oracle.smoothed(lm.double(), am.double(), 0.1, 0.1)
    expected = sum(oracle.losses(each, symbols, 0, boundary).sum() for each in log_probs)
    assert full.dtype == smooth.dtype == torch.promote_types(dtype, torch.float32)
    assert_close(full + smooth, expected.to(full.dtype))
    assert_close(grads, torch.autograd.grad(expected, (logits, lm, am)))


def test_reductions_strides_and_modes_agree(device):
    lm, am, symbols, boundary = batch(9, device)
    logits = joined(lm, am)
    each = fsa.rnnt_loss(logits, symbols, 0, boundary, reduction="none")
    assert_close(fsa.rnnt_loss(logits, symbols, 0, boundary), each.mean())
    strided = [x.transpose(0, 1).contiguous().transpose(0, 1) for x in (logits, lm, am, symbols, boundary)]
    assert_same_with_gradients(fsa.rnnt_loss(strided[0], strided[3], 0, strided[4], reduction="none"), each, (lm, am))
    assert_same_with_gradients(fsa.rnnt_loss_simple(*strided[1:4], 0, strided[4], reduction="none"), each, (lm, am))
    with torch.inference_mode():
        loss, (px_grad, _) = fsa.rnnt_loss_simple(lm, am, symbols, 0, boundary, reduction="sum", return_grad=True)
    assert_close((loss, px_grad.sum((1, 2))), (each.sum(), boundary[:, 2].double()))


def test_edits_between_forward_and_backward_are_harmless_or_refused(device):
    lm, am, symbols, boundary = batch(10, device)
    logits, symbols, boundary = joined(lm, am), symbols.int(), boundary.int()
    loss = fsa.rnnt_loss(logits, symbols, 0, boundary)
    expected = torch.autograd.grad(loss, am, retain_graph=True)
    symbols.fill_(10**9), boundary.fill_(10**9)
    assert_close(torch.autograd.grad(loss, am, retain_graph=True), expected)
    logits.mul_(2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_pruned_loss_holds_only_the_callers_logits_and_nothing_the_size_of_the_grid(device):
    symbols = torch.ones(1, 200, dtype=torch.int64, device=device)
    logits, saved = noise(0, 1, 300, 3, 32, device=device, dtype=torch.float16), []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        assert fsa.rnnt_loss_pruned(logits, symbols, sloping_ranges(symbols, 300), 0).isfinite()
    assert 0 < sum(x.nbytes for x in saved if x.data_ptr() != logits.data_ptr()) < 20 * 300 * 3


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"symbols": torch.tensor([[1, 5]])}, IndexError, r"symbols\[0, 1\] is 5"),
        ({"symbols": torch.tensor([[-1, 1]])}, IndexError, r"symbols\[0, 0\] is -1"),
        ({"symbols": torch.ones(1, 2)}, TypeError, "symbols must be an int32 or int64"),
        ({"symbols": torch.tensor([[1, 1], [1, 1]])}, ValueError, "symbols must have the shape"),
        ({"termination_symbol": 5}, IndexError, "termination_symbol is 5"),
        ({"termination_symbol": 0.5}, TypeError, "termination_symbol"),
        ({"boundary": torch.tensor([[0, 0, 3, 3]])}, ValueError, r"boundary\[0\] is \[0, 0, 3, 3\]"),
        ({"boundary": torch.tensor([[0, 0, 2, 2**32 + 1]])}, ValueError, r"boundary\[0\]"),
        ({"boundary": torch.tensor([[0, -1, 2, 3]])}, ValueError, r"boundary\[0\]"),
        ({"boundary": torch.tensor([[2, 0, 1, 3]])}, ValueError, r"boundary\[0\]"),
        ({"boundary": torch.tensor([[2, 3]])}, ValueError, "boundary must have the shape"),
        ({"rnnt_type": "other"}, ValueError, "rnnt_type"),
        ({"reduction": "max"}, ValueError, "reduction"),
        ({"delay_penalty": math.nan}, ValueError, "delay_penalty"),
    ],
)
def test_bad_arguments_are_named(device, change, error, message):
    lm, am, symbols, boundary = batch(0, device, [(2, 3)])
    arguments = {"symbols": symbols, "termination_symbol": 0, "boundary": boundary} | change
    for name in ("full", "simple"):
        with pytest.raises(error, match=message):
            LOSSES[name](lm, am, **arguments)


@pytest.mark.parametrize("symbol", [5, -1])
@pytest.mark.parametrize("name", ["full", "simple"])
def test_a_symbol_out_of_range_on_a_gpu_gives_nan(device, name, symbol):
    lm, am, symbols, boundary = batch(0, device, [(2, 3), (2, 3)])
    symbols[1, 1] = symbol
    if device.type == "cpu":
        with pytest.raises(IndexError, match=r"symbols\[1, 1\]"):
            LOSSES[name](lm, am, symbols, termination_symbol=0, boundary=boundary)
    else:
        losses = LOSSES[name](lm, am, symbols, termination_symbol=0, boundary=boundary, reduction="none")
        assert losses.isnan().tolist() == [False, True]


def test_scores_of_the_wrong_kind_are_named(device):
    lm, am, symbols, _ = batch(0, device, [(2, 3)])
    with pytest.raises(ValueError, match=r"logits must have the shape \[batch, frames, positions=3, classes\]"):
        fsa.rnnt_loss(joined(lm[:, :2], am), symbols, 0)
    with pytest.raises(ValueError, match="lm must have the shape"):
        fsa.rnnt_loss_simple(lm[..., :4], am, symbols, 0)
    with pytest.raises(TypeError, match="am must be a float16"):
        fsa.rnnt_loss_simple(lm, am.long(), symbols, 0)
    with pytest.raises(ValueError, match="HAT needs a termination_symbol of 0"):
        LOSSES["hat"](lm, am, symbols, termination_symbol=1)
    with pytest.raises(ValueError, match="px has 7 frames"):
        fsa.mutual_information_recursion(am.new_zeros(1, 2, 7), lm)
