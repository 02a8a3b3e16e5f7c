"""What holds for every loss, taken as a function of one tensor of [utterance][frame][class]."""

import gc
import math
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import fsa
from fsa.losses import formats
from ragged.launch import launcher
from transducer_oracle import noise

TRANSCRIPTS, CLASSES = [[1, 2], [3, 3], [2, 1]], 5  # No transcript uses class 4.
TOPOLOGY = fsa.Topology("compact_ctc", CLASSES - 1)
DENOMINATOR = fsa.denominator_graph(TOPOLOGY)


def frames(x):
    return x, [x.shape[1] - i for i in (1, 0, 2)]


def graph_loss(loss, **options):
    return lambda x: loss(fsa.ctc_graph(TRANSCRIPTS, device=x.device), frames(x), **options)


def mmi(x):
    numerators = fsa.numerator_graphs(TRANSCRIPTS, TOPOLOGY, device=x.device)
    return fsa.mmi_loss(numerators, DENOMINATOR.to(x.device), frames(x), reduction="none")


def transducer_loss(loss, scores_of, **options):
    def found(x):
        boundary = torch.tensor([[0, 0, 2, count] for count in frames(x)[1]])
        given = {"symbols": torch.tensor(TRANSCRIPTS), "termination_symbol": 0, "boundary": boundary}
        return loss(**scores_of(x), **given, **options, reduction="none")

    return found


def sides(x):
    return {"lm": noise(1, 3, 3, CLASSES, device=x.device, dtype=torch.float32).detach(), "am": x}


def grid(x):
    return {"logits": x[:, :, None].expand(-1, -1, 3, -1)}


def band(x):
    return grid(x) | {"ranges": torch.arange(3).expand(3, x.shape[1], 3)}


def recipe(x):
    given = {"symbols": torch.tensor(TRANSCRIPTS), "symbol_lengths": [2] * 3, "frame_lengths": frames(x)[1]}
    return sum(fsa.pruned_transducer_loss(**sides(x), **given, joiner=torch.add, reduction="none"))


LOSSES = {
    "ctc": graph_loss(fsa.ctc_loss, reduction="none"),
    "delayed ctc": graph_loss(fsa.ctc_loss, reduction="none", delay_penalty=0.1),
    "best path": graph_loss(fsa.dense_tot_scores, log_semiring=False),
    "mmi": mmi,
    "full": transducer_loss(fsa.rnnt_loss, grid, delay_penalty=0.1),
    "simple": transducer_loss(fsa.rnnt_loss_simple, sides, rnnt_type="modified"),
    "smoothed": transducer_loss(fsa.rnnt_loss_smoothed, sides),
    "pruned": transducer_loss(fsa.rnnt_loss_pruned, band, rnnt_type="constrained"),
    "hat": transducer_loss(fsa.rnnt_loss_pruned, band, use_hat_loss=True),
    "recipe": recipe,
    "swoosh": lambda x: fsa.swoosh_l(x[..., :4]).sum((1, 2)),
}


@pytest.fixture(params=LOSSES)
def loss(request):
    return LOSSES[request.param]


def output(device, length=6):
    return noise(0, 3, length, CLASSES, device=device, dtype=torch.float32).detach()


def with_gradient(loss, x):
    x = x.detach().requires_grad_()
    losses = loss(x)
    return losses.detach(), torch.autograd.grad(losses.sum(), x)[0]


class Operations(TorchDispatchMode):
    """Lists torch's operations, which include the copies and reads of scalars that wait for a device."""

    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        self.names.append(str(operation))
        return operation(*args, **kwargs or {})


def test_launches_and_host_waits_do_not_grow_with_the_frames(device, loss, monkeypatch, small_tiles):
    runs, packer = [], launcher.packer
    with_gradient(loss, output(device))  # Lays out the denominator.
    monkeypatch.setattr(launcher, "packer", lambda kernel: runs[-1].names.append(kernel) or packer(kernel))
    for method in ("tolist", "numpy"):  # These wait without an operation.
        plain = getattr(torch.Tensor, method)
        monkeypatch.setattr(torch.Tensor, method, lambda x, read=plain: runs[-1].names.append("read") or read(x))
    for length in (60, 900):
        x = output(device, length)
        runs.append(Operations())
        with runs[-1]:
            with_gradient(loss, x)
    assert runs[0].names == runs[1].names
    assert any("<" in name for name in runs[0].names)


@pytest.mark.parametrize("dtype", formats.FORMATS, ids=str)
def test_strides_do_not_matter(device, loss, dtype):
    x = output(device, 13).to(dtype)
    views = [
        x[:, 1::2],
        x.transpose(0, 1).contiguous().transpose(0, 1),
        x.mT.contiguous().mT,
        x[1:2].expand(3, -1, -1),
        x.as_strided((3, 6, CLASSES), (7, 2, 1), 3),
        x._neg_view(),
    ]
    for view in views:
        found = with_gradient(loss, view)
        assert_close(found, with_gradient(loss, view.resolve_neg().contiguous()))
        assert_close(found[0], loss(view.double()).to(found[0].dtype), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("mask", [-1e9, -1e30, torch.finfo(torch.float32).min])
def test_a_finite_mask_is_as_good_as_minus_infinity(device, loss, mask):
    masked = [output(device).index_fill(2, torch.tensor(4, device=device), value) for value in (mask, -math.inf)]
    found, expected = (with_gradient(loss, x) for x in masked)
    assert found[0].isfinite().all() and found[1].isfinite().all()
    assert_close(found, expected)


@pytest.mark.parametrize("bad", [math.nan, math.inf, -math.inf])
def test_a_bad_frame_shows_in_its_own_utterance_only(device, loss, bad):
    x = output(device)
    expected = with_gradient(loss, x)
    x[0, 2] = bad
    found = with_gradient(loss, x)
    assert not found[0][0].isfinite()
    assert_close([each[1:] for each in found], [each[1:] for each in expected])


def test_a_second_backward_and_inference_mode_give_the_same(device, loss):
    with torch.inference_mode():
        frozen = output(device)
        inferred = loss(frozen)
    x = output(device).requires_grad_()
    losses = loss(x)
    assert_close([inferred, loss(frozen)], [losses] * 2)
    first = torch.autograd.grad(losses.sum(), x, retain_graph=True)[0]
    expected = first.clone()
    first.zero_()
    assert_close(torch.autograd.grad(losses.sum(), x)[0], expected)


def test_one_side_may_come_from_inference_mode(device):
    with torch.inference_mode():
        frozen = sides(output(device))["lm"]
    found = with_gradient(transducer_loss(fsa.rnnt_loss_smoothed, lambda x: {"lm": frozen, "am": x}), output(device))
    assert_close(found, with_gradient(LOSSES["smoothed"], output(device)))


@pytest.mark.real_gpu("tensors are pretended in one thread only")
def test_threads_get_what_one_gets(device, loss):
    inputs = [output(device, 30 + i) for i in range(8)]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda x: with_gradient(loss, x), inputs))
    assert_close(found, [with_gradient(loss, x) for x in inputs])


@pytest.mark.real_gpu("torch.compile sees through pretended tensors")
def test_a_compiled_model_gets_what_a_plain_one_gets(device):
    def model(x):
        return sum(loss(x.log_softmax(-1)) for loss in LOSSES.values())

    compiled = torch.compile(model, backend="eager")
    assert_close(with_gradient(compiled, output(device)), with_gradient(model, output(device)))


def test_steps_leave_no_tensors_behind(device):
    def tensors_after(steps):
        for loss in [*LOSSES.values()] * steps:
            with_gradient(loss, output(device))
        return sum(type(each) is torch.Tensor for each in gc.get_objects())

    gc.collect()
    gc.disable()  # Memory in a cycle would wait for the collector, which does not know its size.
    try:
        assert tensors_after(1) == tensors_after(3)
    finally:
        gc.enable()
