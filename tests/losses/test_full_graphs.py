"""The route by matrix products, against a recursion in float64 logs."""

import math

import pytest
import torch
from torch.testing import assert_close

import fsa
from examples import host_threads, random_frames
from fsa.losses import derivatives

STATES, CLASSES = 19, 7


@pytest.fixture(autouse=True)
def by_products(monkeypatch):
    """Fails a test that went arc by arc."""
    monkeypatch.setattr(derivatives, "HAS_FUSED_PRODUCTS", True)
    monkeypatch.setattr(derivatives, "sum_paths", None)


def full_graph(device):
    """A fifth of the arcs are missing, some are there twice, and states share labels."""
    pairs = [(a, b) for a in range(STATES - 1) for b in range(1, STATES) if (a * a + b) % 5]
    sources, dests = torch.tensor(pairs + pairs[::9], device=device).T
    return fsa.Fsa.from_arcs(sources, dests, (dests % CLASSES).masked_fill(dests == STATES - 1, -1))


def by_logs(graph, frames, lengths):
    sources, dests, labels, _ = graph.arcs_as_tensor().long().T
    entering, totals = dests == torch.arange(STATES, device=dests.device)[:, None], []
    for rows, length in zip(frames.double(), lengths):
        alpha = rows.new_full((STATES,), -1e300).index_fill(0, sources[:1], 0)
        for t in range(length + 1):
            read = rows[t, labels].masked_fill(labels < 0, -1e300) if t < length else 0
            alpha = torch.where(entering, alpha[sources] + graph.scores.double() + read, -1e300).logsumexp(1)
        totals.append(alpha[-1])
    return torch.stack(totals)


def results(total_of, graph, frames, scores, lengths):
    frames, graph.scores = frames.detach().requires_grad_(), scores.detach().requires_grad_()
    totals = total_of(graph, frames, lengths)
    weights = torch.linspace(1, -2, len(totals), dtype=totals.dtype, device=totals.device)
    return [totals, *torch.autograd.grad(totals, [frames, graph.scores], weights)]


def inputs(device, count, dtype=torch.float32):
    graph = full_graph(device)
    frames, scores = random_frames(0, count, 6, CLASSES, device=device), random_frames(1, graph.num_arcs, device=device)
    return graph, frames.to(dtype), scores.to(dtype), [6 - i % 6 for i in range(count)]


@pytest.mark.kernels
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("spreads", [(1, 1), (10, 10), (1000, 1), (1, 1000), (1000, 1000)])
def test_nothing_underflows(device, dtype, spreads):
    graph, frames, scores, lengths = inputs(device, 13, dtype)
    given = graph, spreads[0] * frames, spreads[1] * scores, lengths
    tolerance = 1e-4 if dtype == torch.float32 else 1e-9
    assert_close(results(fsa.dense_tot_scores, *given), results(by_logs, *given), rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("mask", [-math.inf, torch.finfo(torch.float32).min, -1e30, -1e4])
def test_masked_arcs_and_classes_are_as_good_as_absent(device, mask):
    graph, frames, scores, lengths = inputs(device, 3)

    def masked(value):
        is_masked = torch.arange(len(scores), device=device) % 3 == 1
        return (
            graph,
            frames.index_fill(2, torch.tensor([2], device=device), value),
            scores.masked_fill(is_masked, value),
            lengths,
        )

    assert_close(results(fsa.dense_tot_scores, *masked(mask)), results(by_logs, *masked(-1e4)), rtol=1e-4, atol=1e-5)


def test_a_mask_that_every_path_must_take_leaves_the_gradient_alone(device):
    graph, frames, scores, lengths = inputs(device, 3)
    frames[1, 2] = 0
    expected = results(by_logs, graph, frames, scores, lengths)
    frames[1, 2] = expected[0].data[1] = -1e30
    assert_close(results(fsa.dense_tot_scores, graph, frames, scores, lengths), expected, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("bad", [math.nan, math.inf, -math.inf])
def test_a_bad_frame_shows_in_its_own_utterance_only(device, bad):
    graph, frames, scores, lengths = inputs(device, 3)
    expected = results(by_logs, graph, frames[::2], scores, lengths[::2])
    frames[1, 2] = bad
    totals = fsa.dense_tot_scores(graph, frames.requires_grad_(), lengths)
    assert totals[1] == bad if bad < 0 else totals[1].isnan()
    grads = torch.autograd.grad(totals[0] - 2 * totals[2], [frames, graph.scores])
    assert_close([totals[::2], grads[0][::2], grads[1]], expected, rtol=1e-4, atol=1e-5)
    graph.scores.data[5] = math.nan
    assert fsa.dense_tot_scores(graph, frames, lengths).isnan().all()


def test_an_utterance_gets_the_same_in_any_batch():
    graph, frames, scores, lengths = inputs(torch.device("cpu"), 61)
    graph.scores = scores
    with host_threads(2):
        together = fsa.dense_marginals(graph, frames, lengths)
    for i in (0, 29, 60):
        assert torch.equal(fsa.dense_marginals(graph, [frames[i, : lengths[i]]]).values, together[i])


def test_second_derivatives(device):
    graph, frames, scores, lengths = inputs(device, 2, torch.float64)
    frames.requires_grad_()
    graph.scores = scores.requires_grad_()

    def curvature(total_of):
        grads = torch.autograd.grad(total_of(graph, frames, lengths).sum(), [frames, scores], create_graph=True)
        return torch.autograd.grad(sum(grad.square().sum() for grad in grads), [frames, scores])

    assert_close(curvature(fsa.dense_tot_scores), curvature(by_logs))
