import gzip
import math

import pytest
import torch
from torch.testing import assert_close

import fsa
import oracle
from examples import dense, ints, random_frames, random_fsa
from fsa.losses import forward_backward


def totals_and_gradients(total_of, graphs, log_probs):
    """Each utterance's total has its own weight in the gradient."""
    graphs, log_probs = graphs.detach().requires_grad_(), log_probs.detach().requires_grad_()
    totals = total_of(graphs, log_probs)
    weights = torch.linspace(1, -2, len(totals), dtype=totals.dtype, device=totals.device)
    return [totals, *torch.autograd.grad(totals, [log_probs, graphs.scores], weights)]


def ours(lengths, **options):
    return lambda graphs, log_probs: fsa.dense_tot_scores(graphs, (log_probs, lengths), **options)


def by_lattice(lengths, log_semiring=True):
    return lambda graphs, log_probs: fsa.intersect_dense(graphs, dense(log_probs, lengths), math.inf).get_tot_scores(
        True, log_semiring
    )


@pytest.fixture
def abreast(monkeypatch):
    monkeypatch.setattr(forward_backward, "ABREAST_COST", 0)


@pytest.mark.kernels
@pytest.mark.parametrize("log_semiring", [True, False])
@pytest.mark.parametrize("spread", [1, 1000])  # At 1000, exp() leaves the range of a double.
@pytest.mark.parametrize("seed", [0, 5, 10])
def test_totals_and_gradients_equal_those_of_every_path(device, seed, spread, log_semiring):
    options = {"labels": range(3), "cyclic": True, "spread": spread, "states": 5, "density": 3}
    singles = [random_fsa(seed + i, device, **options) for i in range(5)]
    lengths, log_probs = [3, 0, 4, 1, 2], spread * random_frames(seed, 5, 4, 3, device=device)

    def enumerated(graphs, log_probs):
        totals, first = [], 0
        for graph, frames, length in zip(singles, log_probs.double(), lengths):
            scores, labels = graphs.scores[first : first + graph.num_arcs].double(), graph.labels.tolist()
            paths = [
                scores[list(path)].sum() + sum(frames[t, labels[arc]] for t, arc in enumerate(path[:-1]))
                for path, _ in oracle.dense_paths(graph, frames[:length].tolist())
            ]
            paths = torch.stack(paths or [frames.new_tensor(-math.inf)])
            totals.append(paths.logsumexp(0) if log_semiring else paths.max())
            first += graph.num_arcs
        return torch.stack(totals)

    graphs = fsa.create_fsa_vec(singles)
    found, expected = (
        totals_and_gradients(way, graphs, log_probs) for way in (ours(lengths, log_semiring=log_semiring), enumerated)
    )
    assert expected[0].isfinite().any()
    assert_close(found[0], expected[0], rtol=1e-6, atol=1e-5)
    if not log_semiring:  # Paths that take the same arcs in another order may tie, but each frame has one label.
        found[1], expected[1] = found[1].sum(2), expected[1].sum(2)
    assert_close(found[1:], expected[1:], rtol=1e-5, atol=1e-5)


def hub_graph(device):
    """Rows of every length, from none to more than a GPU's team."""
    arcs = [(0, 1 + i % 300, i % 5) for i in range(330)] + [(1 + i, i * i % 7, i % 3) for i in range(300)]
    arcs += [(i, 302, -1) for i in range(0, 300, 2)]
    lines = [
        f"{source} {dest} {label} {-(i * 37 % 101) / 64}\n" for i, (source, dest, label) in enumerate(sorted(arcs))
    ]
    return fsa.create_fsa_vec([fsa.Fsa.from_str("".join(lines) + "302")]).to(device)


@pytest.mark.kernels
@pytest.mark.parametrize("log_semiring", [True, False])
def test_a_graph_with_hubs_agrees_with_its_lattice(device, log_semiring):
    inputs = hub_graph(device), random_frames(0, 2, 4, 5, device=device)
    found = totals_and_gradients(ours([2, 4], log_semiring=log_semiring), *inputs)
    assert_close(found, totals_and_gradients(by_lattice([2, 4], log_semiring), *inputs), rtol=1e-5, atol=1e-5)


@pytest.mark.kernels
@pytest.mark.parametrize("graph_of", [hub_graph, lambda device: fsa.ctc_graph([[1, 1]], device=device)])
def test_utterances_side_by_side_get_what_each_gets_alone(device, graph_of, monkeypatch):
    lengths, log_probs = [3, 0, 4, 1, 4, 2, 3, 3, 4, 2], random_frames(1, 10, 4, 5, device=device)
    log_probs[4, 2, 1], log_probs[0, 3] = math.nan, math.nan  # The second is padding.
    results = []
    for cost in (100, 3, 0):  # None side by side, some, and all.
        monkeypatch.setattr(forward_backward, "ABREAST_COST", cost)
        graph, frames = graph_of(device).requires_grad_(), log_probs.clone().requires_grad_()
        totals = fsa.dense_tot_scores(graph, (frames, lengths))
        assert totals.isnan().tolist() == [i == 4 for i in range(10)]
        results.append(
            [totals.nan_to_num(0), *torch.autograd.grad(totals[totals.isfinite()].sum(), [frames, graph.scores])]
        )
    assert_close(results[1:], results[:1] * 2, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("log_semiring", [True, False])
@pytest.mark.parametrize("shared", [True, False])
def test_gradcheck_with_overlapping_segments(device, log_semiring, shared):
    graphs = fsa.ctc_topo(2, True, device) if shared else fsa.ctc_graph([[1], [2, 1], []], device=device)
    generator = torch.Generator().manual_seed(0)
    inputs = [
        torch.randn(shape, generator=generator, dtype=torch.float64).to(device).requires_grad_()
        for shape in ((2, 4, 3), (graphs.num_arcs,))
    ]

    def totals(log_probs, scores):
        graphs.scores = scores
        segments = fsa.DenseFsaVec(log_probs, ints([[1, 1, 3], [1, 0, 3], [0, 2, 1]]))
        return fsa.dense_tot_scores(graphs, segments, log_semiring=log_semiring)

    assert torch.autograd.gradcheck(totals, inputs, atol=1e-8, rtol=1e-7, nondet_tol=1e-12)


@pytest.mark.parametrize("log_semiring", [True, False])
def test_a_map_pairs_each_graph_with_an_utterance(device, log_semiring):
    inputs = fsa.ctc_graph([[1], [2, 1], [2]], device=device), random_frames(2, 2, 5, 3, device=device)
    found = totals_and_gradients(ours([4, 5], a_to_b_map=ints([1, 0, 1], device), log_semiring=log_semiring), *inputs)
    chosen = ours([5, 4, 5], log_semiring=log_semiring)
    assert_close(found, totals_and_gradients(lambda graphs, x: chosen(graphs, x[[1, 0, 1]]), *inputs))


@pytest.mark.parametrize("log_semiring", [True, False])
@pytest.mark.parametrize("bad", [math.nan, math.inf])
def test_nan_and_inf_spoil_only_their_own_utterance(device, log_semiring, bad):
    graphs, log_probs = fsa.ctc_graph([[1], [1], [1]], device=device), random_frames(3, 3, 4, 2, device=device)
    total_of = ours([4, 4, 4], log_semiring=log_semiring)
    clean = totals_and_gradients(total_of, graphs, log_probs)
    log_probs[0, 1, 1] = graphs.scores[-3] = bad
    totals, gradient, _ = totals_and_gradients(total_of, graphs, log_probs)
    assert totals.isnan().tolist() == [True, False, True]
    assert_close([totals[1], gradient[1]], [clean[0][1], clean[1][1]])
    assert gradient[0].isnan().any() == log_semiring


@pytest.mark.kernels
@pytest.mark.parametrize("log_semiring", [True, False])
def test_a_label_edited_out_of_range_without_a_trace_gives_nan(device, log_semiring):
    graph, log_probs = fsa.ctc_graph([[1]], device=device), random_frames(3, 1, 4, 2, device=device).requires_grad_()
    assert graph.properties and ours([4], log_semiring=log_semiring)(graph, log_probs).isfinite()
    graph.labels.data[1] = 2**31 - 1
    total = ours([4], log_semiring=log_semiring)(graph, log_probs)
    total.backward()
    assert total.isnan()


@pytest.mark.parametrize("shift", [-1e9, 1e5, -1e4])
def test_huge_scores_that_every_path_pays_leave_the_gradient_alone(device, shift):
    graphs, log_probs = fsa.ctc_graph([[1, 2]], device=device), random_frames(4, 1, 9, 3, device=device)
    log_probs[0, 4] = 0
    expected = totals_and_gradients(ours([9]), graphs, log_probs)
    log_probs[0, 4] = shift
    found = totals_and_gradients(ours([9]), graphs, log_probs)
    assert_close([found[0] - shift, *found[1:]], expected, atol=1e-2, rtol=0)
    assert_close(found[1], expected[1], atol=1e-5, rtol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_mask_that_every_path_must_take_is_taken_once(device, dtype):
    graphs, log_probs = fsa.ctc_graph([[1, 2]], device=device), random_frames(4, 1, 9, 3, device=device).to(dtype)
    found, expected = (
        totals_and_gradients(ours([9]), graphs, log_probs.index_fill(2, torch.tensor(1, device=device), mask))
        for mask in (-1e30, -50)
    )
    assert found[0].item() == pytest.approx(-1e30)
    assert_close(found[1:], expected[1:])


@pytest.mark.parametrize("mask", [-math.inf, torch.finfo(torch.float32).min, -1e30, -1e9])
def test_a_masked_class_is_as_good_as_absent(device, mask):
    log_probs = random_frames(5, 1, 6, 4, device=device)
    expected = totals_and_gradients(ours([6]), fsa.ctc_topo(2, device=device), log_probs)
    log_probs[..., 3] = mask
    assert_close(totals_and_gradients(ours([6]), fsa.ctc_topo(3, device=device), log_probs)[:2], expected[:2])


def test_edits_count_in_the_next_call_and_not_in_a_pending_backward(device):
    graph, log_probs = fsa.linear_fsa([1], device), torch.tensor([[[-1.0, -2.0, -4.0]]], device=device)
    frames = log_probs.requires_grad_().clone()
    with torch.inference_mode():
        assert fsa.dense_tot_scores(graph, (frames, [1])).item() == pytest.approx(-2)
    pending = fsa.dense_tot_scores(graph, (frames, [1]))
    graph.labels.data[0], graph.scores.data[0] = 2, 0.5
    if graph.is_cuda():  # No GPU is waited for, so an edit with no trace shows only as NaN.
        assert fsa.dense_tot_scores(graph, (frames, [1])).isnan()
        graph.labels[:1] += 0
    assert fsa.dense_tot_scores(graph, (frames, [1])).item() == pytest.approx(-3.5)
    frames += 1
    for _ in range(2):
        assert_close(torch.autograd.grad(pending, log_probs, retain_graph=True)[0].flatten().tolist(), [0.0, 1.0, 0.0])


@pytest.mark.parametrize("log_semiring", [True, False])
@pytest.mark.parametrize(("count", "frames"), [(0, 3), (2, 0)])
def test_empty_batches_frames_and_graphs(device, count, frames, log_semiring):
    log_probs = torch.zeros(count, frames, 2, device=device)
    nothing, silence = fsa.Fsa.from_str("").to(device), fsa.ctc_graph([[]] * count, device=device)
    for graphs, total in ((nothing, -math.inf), (silence, 0), (fsa.ctc_topo(1, device=device), 0)):
        found = totals_and_gradients(ours([frames] * count, log_semiring=log_semiring), graphs, log_probs)
        assert (found[0].tolist(), found[1].shape) == ([total] * count, log_probs.shape)


def test_a_half_precision_gradient_is_summed_in_float32_where_segments_overlap(device):
    log_probs = torch.zeros(1, 1, 2, dtype=torch.bfloat16, device=device, requires_grad=True)
    graphs, shared = fsa.ctc_graph([[1]] * 512, device=device), ints([0] * 512, device)
    fsa.dense_tot_scores(graphs, (log_probs, [1]), a_to_b_map=shared).sum().backward()
    assert log_probs.grad.flatten().tolist() == [0, 512]


def test_a_real_denominator_agrees_with_its_lattice(device, speech, abreast):
    text = gzip.decompress((speech / "wsj-denominator.fst.txt.gz").read_bytes()).decode()
    graph = fsa.create_fsa_vec([fsa.Fsa.from_openfst(text, acceptor=False)]).to(device)
    inputs = graph, 4 * random_frames(7, 2, 12, 85, device=device)
    found, expected = (totals_and_gradients(way([9, 12]), *inputs) for way in (ours, by_lattice))
    assert_close(found, expected, rtol=1e-4, atol=1e-5)


def test_mismatched_arguments_are_named(device):
    frames = torch.zeros(3, 2, 3, device=device), [2, 2, 2]
    with pytest.raises(ValueError, match="but graphs has 2"):
        fsa.dense_tot_scores(fsa.ctc_graph([[1], [2]], device=device), frames)
    with pytest.raises(TypeError, match="dense is a padded tensor"):
        fsa.dense_tot_scores(fsa.ctc_topo(1, device=device), frames[0])
