"""Marginals, entropy, expectations, best paths and samples over frames, against a list of every path."""

import math
from collections import Counter

import pytest
import torch
from torch.testing import assert_close

import fsa
import oracle
import ragged
from examples import ints, random_frames, random_fsa

LENGTHS, CLASSES = [3, 0, 4, 1, 2], 3


class Case:
    """Five utterances with a graph each, or one for all. Inputs are frames, arcs, and another of each."""

    def __init__(self, seed, device, shared=False, spread=1):
        options = {"labels": range(CLASSES), "cyclic": True, "states": 5, "density": 3}
        singles = [random_fsa(seed + i, device, **options) for i in range(1 if shared else 5)]
        self.graphs, self.singles = fsa.create_fsa_vec(singles), singles * (5 if shared else 1)
        self.firsts = [0 if shared else sum(each.num_arcs for each in singles[:i]) for i in range(5)]
        generator = torch.Generator().manual_seed(seed)
        shapes = [(5, 4, CLASSES), (self.graphs.num_arcs,)] * 2
        self.inputs = [
            (spread * torch.randn(shape, generator=generator, dtype=torch.float64)).to(device).requires_grad_()
            for shape in shapes
        ]
        self.graphs.scores = self.inputs[1]

    def paths(self, i):
        """[path][frame] its labels, and a function from frames and arcs to [path] their sums."""
        graph, length, device = self.singles[i], LENGTHS[i], self.graphs.device
        paths = [path for path, _ in oracle.dense_paths(graph, [[0] * CLASSES] * length)]
        arcs = torch.tensor(paths, dtype=torch.int64, device=device).view(len(paths), length + 1)
        labels, times = graph.labels[arcs[:, :-1]].long(), torch.arange(length, device=device)
        return labels, lambda frames, scores: frames[i, times, labels].sum(1) + scores[arcs + self.firsts[i]].sum(1)

    def enumerated(self, function):
        results = []
        for i in range(5):
            labels, sums = self.paths(i)
            results.append(function(labels, sums(*self.inputs[:2]).log_softmax(0), sums(*self.inputs[2:])))
        return torch.cat([each.flatten() for each in results])


def marginals_of(labels, log_probs, _):
    return (log_probs.exp()[:, None, None] * (labels[..., None] == labels.new_tensor(range(CLASSES)))).sum(0)


FUNCTIONS = {
    "marginals": (lambda graphs, x, *_: fsa.dense_marginals(graphs, x, LENGTHS).values.flatten(), marginals_of),
    "entropy": (lambda graphs, x, *_: fsa.dense_entropy(graphs, x, LENGTHS), lambda _, p, __: -(p.exp() * p).sum()),
    "cost": (
        lambda graphs, x, y, z: fsa.dense_expected_cost(graphs, x, y, lengths=LENGTHS, arc_costs=z),
        lambda _, p, costs: (p.exp() * costs).sum(),
    ),
    "divergence": (
        lambda graphs, x, y, z: fsa.dense_kl_divergence(graphs, (x, LENGTHS), y, other_scores=z),
        lambda _, p, q: (p.exp() * (p - q.log_softmax(0))).sum(),
    ),
}


def with_gradients(values, inputs, **options):
    weights = torch.linspace(1, -2, len(values), dtype=values.dtype, device=values.device)
    return [values, *torch.autograd.grad(values, inputs, weights, materialize_grads=True, **options)]


@pytest.mark.kernels
@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize(("seed", "shared", "spread"), [(0, False, 1), (5, False, 1), (10, False, 1000), (2, True, 1)])
def test_values_and_gradients_equal_those_of_every_path(device, name, seed, shared, spread):
    case, (ours, theirs) = Case(seed, device, shared, spread), FUNCTIONS[name]
    found = with_gradients(ours(case.graphs, case.inputs[0], *case.inputs[2:]), case.inputs)
    expected = with_gradients(case.enumerated(theirs), case.inputs)
    assert spread > 1 or expected[1].any()
    assert_close(found, expected, rtol=1e-9, atol=1e-9)


@pytest.mark.kernels
@pytest.mark.parametrize(("seed", "shared"), [(0, False), (5, False), (2, True)])
def test_the_second_derivatives_of_totals_equal_those_of_every_path(device, seed, shared):
    case = Case(seed, device, shared)
    inputs, directions = case.inputs[:2], case.inputs[2:]

    def curvature(totals):
        grads = torch.autograd.grad(totals[totals.isfinite()].square().sum(), inputs, create_graph=True)
        return torch.autograd.grad(sum((a * b).sum() for a, b in zip(grads, directions)), inputs)

    totals = [sums(*inputs).logsumexp(0) for labels, sums in map(case.paths, range(5)) if len(labels)]
    assert_close(curvature(fsa.dense_tot_scores(case.graphs, inputs[0], LENGTHS)), curvature(torch.stack(totals)))


def test_entropy_by_way_of_marginals_has_its_true_gradient(device):
    graphs, x = fsa.ctc_graph([[1, 2], [2]], device=device), random_frames(0, 2, 9, 3, device=device).requires_grad_()
    total = fsa.dense_tot_scores(graphs, (x, [9, 9])).sum()
    (marginals,) = torch.autograd.grad(total, x, create_graph=True)
    entropies = total - (marginals * x).sum(), fsa.dense_entropy(graphs, (x, [9, 9])).sum()
    assert_close(*(torch.autograd.grad(entropy, x)[0] for entropy in entropies), rtol=1e-4, atol=1e-5)


def test_a_hessian_vector_product_equals_that_of_torchs_ctc(device):
    x, direction = (random_frames(seed, 2, 7, 3, device=device).double() for seed in (0, 1))

    def theirs(x):
        x = x.detach().requires_grad_()
        arguments = ints([[1, 2], [2, 2]], device).long(), [7, 5], [2, 2]
        loss = torch.nn.functional.ctc_loss(x.log_softmax(-1).transpose(0, 1), *arguments, reduction="sum")
        return torch.autograd.grad(loss.square(), x)[0]

    def loss(x):
        return fsa.ctc_loss(fsa.ctc_graph([[1, 2], [2, 2]], device=device), (x.log_softmax(-1), [7, 5])).square()

    expected = (theirs(x + 1e-6 * direction) - theirs(x - 1e-6 * direction)) / 2e-6
    for product in (torch.autograd.functional.hvp, torch.autograd.functional.vhp):
        assert_close(product(loss, x, direction)[1], expected, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("name", [*FUNCTIONS, "third"])
def test_a_derivative_that_is_not_there_is_refused(device, name):
    case = Case(0, device)
    x = case.inputs[0]
    if name == "third":
        values = with_gradients(fsa.dense_tot_scores(case.graphs, x, LENGTHS), x, create_graph=True)[1].flatten()
    else:
        values = FUNCTIONS[name][0](case.graphs, x, *case.inputs[2:])
    (grad,) = torch.autograd.grad(values.square().sum(), x, create_graph=True)
    with pytest.raises(RuntimeError, match="no second derivative"):
        torch.autograd.grad(grad.square().sum(), x)


def test_a_second_derivative_at_frames_that_were_since_edited_is_refused(device):
    x = random_frames(0, 1, 4, 3, device=device).requires_grad_()
    frames = x.clone()
    (grad,) = torch.autograd.grad(
        fsa.dense_tot_scores(fsa.ctc_topo(2, device=device), frames, [4]), x, create_graph=True
    )
    frames *= 2
    with pytest.raises(RuntimeError, match="edited in place"):
        grad.square().sum().backward()


FORMS = {
    "list": lambda x, lengths: [row[:length] for row, length in zip(x, lengths)],
    "ragged": ragged.from_padded,
    "pair": lambda x, lengths: (x.transpose(0, 1).contiguous().transpose(0, 1), torch.tensor(lengths, device=x.device)),
    "segments": lambda x, lengths: fsa.DenseFsaVec(x.flip(0), ints([[4 - i, 0, n] for i, n in enumerate(lengths)])),
}


@pytest.mark.parametrize("second", FORMS)
@pytest.mark.parametrize("first", FORMS)
def test_every_form_of_input_gives_the_same(device, first, second):
    case = Case(0, device)
    x, _, y, _ = case.inputs
    for function in (fsa.dense_expected_cost, fsa.dense_kl_divergence):
        found = function(case.graphs, FORMS[first](x, LENGTHS), FORMS[second](y, LENGTHS))
        assert_close(with_gradients(found, [x, y]), with_gradients(function(case.graphs, (x, LENGTHS), y), [x, y]))
    for function in (fsa.dense_marginals, fsa.dense_best_labels):
        assert_close(function(case.graphs, FORMS[first](x, LENGTHS)).values, function(case.graphs, x, LENGTHS).values)


def test_overlapping_segments_have_their_own_marginals(device):
    x = random_frames(0, 1, 4, 3, device=device)
    found = fsa.dense_marginals(fsa.ctc_topo(2, device=device), fsa.DenseFsaVec(x, ints([[0, 1, 3], [0, 0, 2]])))
    assert_close(found.values, x[0, [1, 2, 3, 0, 1]].softmax(-1))


@pytest.mark.parametrize("mask", [-math.inf, torch.finfo(torch.float32).min, -1e30, -1e9])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_masked_class_adds_no_entropy_or_divergence(device, mask, dtype):
    x, y = (random_frames(seed, 1, 6, 4, device=device).to(dtype).requires_grad_() for seed in (0, 1))
    graph, masked = (
        fsa.ctc_topo(3, device=device),
        [each.index_fill(2, ints([3], device).long(), mask) for each in (x, y)],
    )
    p, q = x[..., :3].log_softmax(-1), y[..., :3].log_softmax(-1)
    found = fsa.dense_entropy(graph, masked[0], [6]), fsa.dense_kl_divergence(graph, *masked, lengths=[6])
    for ours, terms in zip(found, (-p.exp() * p, p.exp() * (p - q))):
        results = (with_gradients(each, [x, y], retain_graph=True) for each in (ours, terms.sum((1, 2)).double()))
        assert_close(*results, rtol=1e-5, atol=1e-5)


def test_entropy_survives_a_mask_that_every_path_must_take(device):
    graphs, x = fsa.ctc_graph([[1, 2]], device=device), random_frames(4, 1, 9, 3, device=device)
    found, expected = (
        fsa.dense_entropy(graphs, x.index_fill(2, ints([1], device).long(), mask), [9]) for mask in (-1e30, -50)
    )
    assert_close(found, expected, rtol=0, atol=1e-3)


def test_what_the_other_rules_out_makes_the_divergence_infinite(device):
    x = random_frames(0, 3, 2, 2, device=device).requires_grad_()
    y = x.detach().clone()
    y[0, 1, 0] = y[1] = -math.inf
    found, grad = with_gradients(fsa.dense_kl_divergence(fsa.ctc_topo(1, device=device), (x, [2] * 3), y), x)
    assert_close(found.tolist(), [math.inf, math.inf, 0.0])
    assert_close(grad, torch.zeros_like(x))


def test_long_float32_input_keeps_the_gradient_of_its_entropy(device):
    x = (3 * random_frames(0, 1, 300 if device.type == "cuda" else 3000, 4, device=device)).requires_grad_()
    p = x.double().log_softmax(-1)
    found = with_gradients(fsa.dense_entropy(fsa.ctc_topo(3, device=device), x, [x.shape[1]]), x)
    assert_close(found, with_gradients(-(p.exp() * p).sum((1, 2)), x), rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("seed", [0, 5, 10])
def test_best_labels_are_those_of_the_best_path(device, seed):
    case = Case(seed, device)
    paths = map(case.paths, range(5))
    expected = [labels[sums(*case.inputs[:2]).argmax()].tolist() if len(labels) else [] for labels, sums in paths]
    assert fsa.dense_best_labels(case.graphs, case.inputs[0], LENGTHS).tolist() == expected


@pytest.mark.kernels
@pytest.mark.parametrize(("seed", "shared"), [(0, False), (5, False), (2, True)])
def test_samples_follow_the_distribution(device, seed, shared):
    case, count = Case(seed, device, shared), 4000
    options = {"lengths": LENGTHS, "generator": torch.Generator().manual_seed(0), "return_log_probs": True}
    samples, log_probs = fsa.dense_sample(case.graphs, case.inputs[0], count, **options)
    for i, rows in enumerate(samples.tolist()):
        labels, sums = case.paths(i)
        if not len(labels):
            assert rows == [[]] * count and (log_probs[i] == -math.inf).all()
            continue
        of_paths, chances, seen = sums(*case.inputs[:2]).log_softmax(0), Counter(), Counter(map(tuple, rows))
        for row, chance in zip(labels.tolist(), of_paths.exp().tolist()):
            chances[tuple(row)] += chance
        assert seen.keys() <= chances.keys()
        assert all(
            abs(seen[row] - count * p) <= 4 * math.sqrt(abs(count * p * (1 - p))) + 1 for row, p in chances.items()
        )
        taken = (log_probs[i, :, None] - of_paths).abs().argmin(1)
        assert labels[taken].tolist() == rows
        results = (with_gradients(each, case.inputs[:2], retain_graph=True) for each in (log_probs[i], of_paths[taken]))
        assert_close(*results)


def test_a_generator_repeats_its_samples_and_then_moves_on(device):
    inputs = fsa.ctc_topo(3, device=device), (torch.zeros(2, 30, 4, device=device), [30, 30])
    generator = torch.Generator().manual_seed(1)
    first, second = (fsa.dense_sample(*inputs, generator=generator).tolist() for _ in range(2))
    assert first[0] != first[1] and first != second
    assert fsa.dense_sample(*inputs, generator=generator.manual_seed(1)).tolist() == first


def test_nan_spoils_its_own_utterance_or_is_named(device):
    graph, x = fsa.ctc_topo(2, device=device), random_frames(0, 2, 3, 3, device=device)
    x[1, 1, 1] = math.nan
    assert fsa.dense_entropy(graph, x, [3, 3]).isnan().tolist() == [False, True]
    assert fsa.dense_expected_cost(graph, x, x * 0, lengths=[3, 3]).isnan().tolist() == [False, True]
    assert fsa.dense_marginals(graph, x, [3, 3]).values.isnan().any(1).tolist() == [False] * 3 + [True] * 3
    for function in (fsa.dense_best_labels, fsa.dense_sample):
        with pytest.raises(ValueError, match="utterance 1 has NaN"):
            function(graph, (x, [3, 3]))


@pytest.mark.parametrize(("count", "frames"), [(0, 3), (2, 0)])
def test_empty_batches_and_frames(device, count, frames):
    x = torch.zeros(count, frames, 2, device=device, requires_grad=True)
    inputs = fsa.ctc_topo(1, device=device), (x, [frames] * count)
    assert fsa.dense_marginals(*inputs).tolist() == fsa.dense_best_labels(*inputs).tolist() == [[]] * count
    assert fsa.dense_sample(*inputs, 2).tolist() == [[[], []]] * count
    for found in (fsa.dense_entropy(*inputs), fsa.dense_kl_divergence(*inputs, x), fsa.dense_expected_cost(*inputs, x)):
        assert found.tolist() == [0] * count
        assert torch.autograd.grad(found.sum(), x)[0].shape == x.shape


def test_costs_of_another_size_are_named(device):
    graph, x = fsa.ctc_topo(1, device=device), torch.zeros(2, 3, 2, device=device)
    with pytest.raises(ValueError, match="costs must be as large as dense"):
        fsa.dense_expected_cost(graph, x, [x[0], x[1]], lengths=[3, 2])
    with pytest.raises(ValueError, match="arc_costs needs an entry for each of 6 arcs"):
        fsa.dense_expected_cost(graph, x, lengths=[3, 2], arc_costs=x[0, 0])
