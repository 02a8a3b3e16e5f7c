import math

import pytest
import torch
from torch.testing import assert_close

import fsa
import oracle
from examples import numbered, random_fsa

pytestmark = pytest.mark.kernels
semirings = pytest.mark.parametrize("log_semiring", [False, True])


def total_of(paths, scores, log_semiring):
    if not paths:
        return scores[:0].sum() - math.inf
    sums = torch.stack([scores[path].sum() for path in paths])
    return sums.logsumexp(0) if log_semiring else sums.max()


def enumerated(method, graph, scores, log_semiring):
    final, paths = graph.shape[0] - 1, oracle.all_paths(graph)
    total = total_of(paths, scores, log_semiring)
    if method == "get_tot_scores":
        return [total]
    if method == "get_arc_post":
        through = [[path for path in paths if arc in path] for arc in range(graph.num_arcs)]
        return [total_of(some, scores, log_semiring) - (total if some else 0) for some in through]
    ends = [(0, state) if method == "get_forward_scores" else (state, final) for state in range(final + 1)]
    return [total_of(oracle.walks(graph, *pair), scores, log_semiring) for pair in ends]


@semirings
@pytest.mark.parametrize("method", ["get_tot_scores", "get_forward_scores", "get_backward_scores", "get_arc_post"])
@pytest.mark.parametrize("spread", [1, 1024])  # At 1024, exp() leaves the range of a double.
@pytest.mark.parametrize("seed", range(0, 30, 10))
def test_scores_and_gradients_equal_those_over_every_path(device, seed, spread, method, log_semiring):
    graphs = [random_fsa(seed + i, spread=spread) for i in range(10)]
    leaves = [graph.scores.double().requires_grad_() for graph in graphs]
    expected = torch.stack([x for pair in zip(graphs, leaves) for x in enumerated(method, *pair, log_semiring)])
    weights = torch.rand(len(expected), dtype=torch.float64, generator=torch.Generator().manual_seed(seed))
    (expected * weights)[expected.isfinite()].sum().backward()

    batch = fsa.create_fsa_vec(graphs).to(device).requires_grad_(True)
    found = getattr(batch, method)(use_double_scores=True, log_semiring=log_semiring)
    found.backward(weights.to(device))  # Even what is -inf is given a gradient, which must go nowhere.

    assert_close(found.cpu(), expected)
    assert_close(batch.grad.cpu(), torch.cat([leaf.grad for leaf in leaves if len(leaf)]).float())


@pytest.mark.parametrize("method", ["get_tot_scores", "get_forward_scores", "get_backward_scores", "get_arc_post"])
def test_gradcheck(device, method):
    batch = fsa.create_fsa_vec([fsa.connect(random_fsa(seed, device)) for seed in (0, 1)])

    def scores_of(scores):
        batch.scores = scores
        return getattr(batch, method)(True, True)

    assert torch.autograd.gradcheck(scores_of, batch.scores.double().requires_grad_(), nondet_tol=1e-12)


@pytest.mark.parametrize("seed", range(0, 40, 10))
def test_shortest_path_is_the_best_of_every_path(device, seed):
    graphs = [numbered(random_fsa(seed + i, device, states=8)) for i in range(10)]
    batch = fsa.create_fsa_vec(graphs).requires_grad_(True)
    best = fsa.shortest_path(batch, use_double_scores=True)
    for i, graph in enumerate(graphs):
        paths = oracle.listing(graph, "number")
        assert oracle.listing(best[i], "number") == sorted(paths, key=lambda path: path[-1])[-1:]
        assert best[i].shape[0] == (best[i].num_arcs + 1 if paths else 0)
    assert_close(
        *(torch.autograd.grad(x.sum(), batch.scores) for x in (best.scores, batch.get_tot_scores(True, False)))
    )


def test_of_tied_arcs_the_later_wins(device):
    graph = fsa.Fsa.from_str("".join(f"0 1 {label} -1\n" for label in range(100)) + "1 2 -1 0\n2").to(device)
    assert fsa.shortest_path(fsa.create_fsa_vec([graph]), True).labels.tolist() == [99, -1]


@semirings
def test_arcs_of_minus_infinity_have_no_gradient(device, log_semiring):
    graph = fsa.Fsa.from_str("0 1 1 -inf\n0 2 2 -1\n1 2 3 5\n2 3 -1 0\n3").to(device).requires_grad_(True)
    posteriors = graph.get_arc_post(False, log_semiring)
    (posteriors.exp().sum() + graph.get_tot_scores(False, log_semiring)).backward()
    assert posteriors.dtype == torch.float32
    assert posteriors.tolist() == [-math.inf, 0, -math.inf, 0]
    assert graph.grad.tolist() == [0, 1, 0, 1]


@semirings
def test_nan_is_not_hidden(device, log_semiring):
    graph = fsa.Fsa.from_str("0 1 1 0\n0 1 2 0\n1 2 -1 0\n2").to(device)
    graph.scores[0] = math.nan
    assert graph.get_tot_scores(True, log_semiring).isnan().all()
    with pytest.raises(ValueError, match="NaN"):
        fsa.shortest_path(graph, True)


@pytest.mark.parametrize(
    ("text", "cycle"), [("0 1 1\n1 1 2\n1 2 -1\n2", "1 -> 1"), ("0 1 1\n1 2 2\n2 0 3\n2 3 -1\n3", "0 -> 1 -> 2 -> 0")]
)
def test_a_cycle_is_named(device, text, cycle):
    batch = fsa.create_fsa_vec([fsa.linear_fsa([1]), fsa.Fsa.from_str(text)]).to(device)
    with pytest.raises(ValueError, match=f"automaton 1 has the cycle {cycle}"):
        batch.get_tot_scores(True, True)


def test_a_batch_of_nothing(device):
    batch = fsa.create_fsa_vec([]).to(device)
    assert batch.get_tot_scores(True, True).tolist() == batch.get_arc_post(True, False).tolist() == []
    assert fsa.shortest_path(batch, True).shape == (0, None, None)


def test_best_paths_when_some_lattices_have_no_path():
    """A batch holds a graph with no states and one that never reaches its final state."""
    good = fsa.Fsa.from_str("0 1 1 -2\n0 1 2 -1\n1 2 -1 -0.5\n2")
    batch = fsa.create_fsa_vec([fsa.Fsa.from_str(""), good, fsa.Fsa.from_str("0 1 1 0\n2")])
    best = fsa.shortest_path(batch, use_double_scores=True)
    assert best.get_tot_scores(log_semiring=False).tolist() == pytest.approx([-math.inf, -1 - 0.5, -math.inf])
    assert best.labels.tolist() == [2, -1]
