"""Losses on a GPU: how seldom the host waits and launches, faults that only the device sees, and CUDA graphs."""

import math
import types

import pytest
import torch
from torch.testing import assert_close

import fsa
from examples import ints, random_frames
from gpu_sim import counting
from pretended_gpu import pretended_gpu
from ragged.launch.streams import Kept

TRANSCRIPTS, LENGTHS, CLASSES = [[1, 2], [3, 3], [2, 1]], [6, 4, 5], 20


def losses(device):
    """Each gives [utterance] from [utterance][frame][class] and lengths, with graphs that it may have seen."""
    topology = fsa.Topology("compact_ctc", CLASSES - 1)
    numerators, denominator = (
        fsa.numerator_graphs(TRANSCRIPTS, topology).to(device),
        fsa.denominator_graph(topology).to(device),
    )
    graphs, full = fsa.ctc_graph(TRANSCRIPTS, device=device), fsa.ctc_topo(CLASSES - 1).to(device).requires_grad_()
    symbols, lm, counts = (
        ints(TRANSCRIPTS, device),
        random_frames(1, 3, 3, CLASSES, device=device),
        ints([2] * 3, device),
    )

    def boundary(lengths):
        lengths = lengths if isinstance(lengths, torch.Tensor) else ints(lengths)
        return torch.stack([0 * lengths, 0 * lengths, 0 * lengths + 2, lengths], 1)

    def pruned(am, lengths):
        simple, occupancies = fsa.rnnt_loss_smoothed(
            lm, am, symbols, 0, 0.1, 0.0, boundary(lengths), reduction="none", return_grad=True
        )
        ranges = fsa.get_rnnt_prune_ranges(*occupancies, boundary(lengths), 2)
        logits = torch.add(*fsa.do_rnnt_pruning(am, lm, ranges))
        return simple + fsa.rnnt_loss_pruned(logits, symbols, ranges, 0, boundary(lengths), reduction="none")

    return {
        "ctc": lambda *x: fsa.ctc_loss(graphs, x, reduction="none", zero_infinity=True),
        "mmi": lambda *x: fsa.mmi_loss(numerators, denominator, x, reduction="none"),
        "full graph": lambda *x: fsa.dense_tot_scores(full, x),
        "entropy": lambda *x: fsa.dense_entropy(graphs, x),
        "transducer": lambda x, n: fsa.rnnt_loss(
            x[:, :, None] + lm[:, None], symbols, 0, boundary(n), reduction="none"
        ),
        "pruned": pruned,
        "recipe": lambda x, n: sum(
            fsa.pruned_transducer_loss(lm, x, symbols, counts, n, torch.add, s_range=2, reduction="none")
        ),
    }


each_loss = pytest.mark.parametrize("name", losses("cpu"))


def frames(device, seed=0):
    return random_frames(seed, 3, 6, CLASSES, device=device).requires_grad_()


def step(loss, x, lengths):
    found = loss(x, lengths)
    return found.detach(), *torch.autograd.grad(found.sum(), x)


@pytest.mark.parametrize(
    "options", [{}, {"delay_penalty": 0.1}, {"reduction": "mean", "target_lengths": [2] * 3}], ids=str
)
def test_ctc_with_new_graphs_takes_no_wait_and_few_kernels(options):
    with pretended_gpu() as device:
        x = frames(device)
        with counting() as costs:
            fsa.ctc_loss(fsa.ctc_graph(TRANSCRIPTS, device=device), (x, LENGTHS), **options).backward()
    assert not costs.waits
    assert sum(costs.totals()) <= 15, (costs.launches, costs.torch_kernels)


@each_loss
@pytest.mark.parametrize("lengths_on_gpu", [False, True])
def test_a_second_step_takes_no_wait_and_equals_the_hosts(name, lengths_on_gpu):
    with pretended_gpu() as device:
        inputs = losses(device)[name], frames(device), ints(LENGTHS, device) if lengths_on_gpu else LENGTHS
        step(*inputs)
        with counting() as costs:
            found = step(*inputs)
        found = [each.cpu() for each in found]
    assert not costs.waits
    assert_close(found, step(losses("cpu")[name], frames("cpu"), LENGTHS))


def test_a_learned_graph_takes_no_wait():
    with pretended_gpu() as device:
        crf, x, lengths = fsa.CRF(CLASSES), frames(device), ints(LENGTHS, device)
        for name, parameter in list(crf.named_parameters()):
            setattr(crf, name, torch.nn.Parameter(parameter.detach().to(device)))
        for _ in range(2):
            with counting() as costs:
                fsa.dense_tot_scores(crf.graph, x, lengths).sum().backward()
    assert not costs.waits


@pytest.mark.kernels
@each_loss
@pytest.mark.parametrize("wrong", [-1, 7, 2**31 - 1])
def test_a_length_out_of_range_is_refused_on_the_host_and_nan_on_a_gpu(device, name, wrong):
    loss, lengths = losses(device)[name], [LENGTHS[0], wrong, LENGTHS[2]]
    with pytest.raises(ValueError, match=r"\[1\]"):
        loss(frames(device), lengths)
    if device.type == "cuda":
        found, expected = (step(loss, frames(device), ints(each, device)) for each in (lengths, LENGTHS))
        assert math.isnan(found[0][1])
        assert_close([each[::2] for each in found], [each[::2] for each in expected])


@pytest.mark.real_gpu("captures a CUDA graph")
@each_loss
def test_a_captured_step_follows_new_frames_and_lengths(device, name):
    if device.type != "cuda":
        pytest.skip("needs a GPU")
    loss, x, lengths, side = losses(device)[name], frames(device), ints(LENGTHS, device), torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        step(loss, x, lengths)  # Compiles the kernels, and lays out the graphs.
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        found = step(loss, x, lengths)
    x.data.copy_(frames(device, seed=1))
    lengths.copy_(ints([3, 6, 2]))
    graph.replay()
    assert_close(found, step(loss, x.detach().requires_grad_(), [3, 6, 2]), rtol=1e-4, atol=1e-5)


def test_what_one_stream_made_another_waits_for_and_holds(monkeypatch):
    events = []

    def stream(name):
        return types.SimpleNamespace(
            name=name, device=None, record_event=lambda: name, wait_event=lambda made: events.append((name, made))
        )

    first, second = stream("first"), stream("second")
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: False)
    monkeypatch.setattr(torch.Tensor, "record_stream", lambda tensor, user: events.append((user.name, len(tensor))))
    monkeypatch.setattr(torch.Tensor, "is_cuda", True)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda device: first)
    kept = Kept({"arcs": torch.zeros(7), "count": 7}, torch.device("cuda"))
    assert kept.get()["count"] == 7 and not events
    monkeypatch.setattr(torch.cuda, "current_stream", lambda device: second)
    kept.get()
    assert events == [("second", "first"), ("second", 7)]
