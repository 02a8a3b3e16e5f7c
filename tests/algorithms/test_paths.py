"""Choosing paths, and expectations over them."""

import math
from collections import Counter

import pytest
import torch
from torch.testing import assert_close

import fsa
import oracle
from examples import convergent, from_text, numbered, random_fsa


def members(batch, chosen):
    """Each member of a batch, with its chosen paths in its own numbering."""
    first = 0
    for graph, paths in zip(batch, chosen.tolist()):
        yield graph, [[arc - first for arc in path] for path in paths]
        first += graph.num_arcs


def score_of(graph, path):
    return sum(graph.scores[path].tolist())


@pytest.mark.parametrize("k", [0, 1, 7, 10**12])
@pytest.mark.parametrize("spread", [0, 1])
@pytest.mark.parametrize("distinct", [None, "labels", "aux_labels", "lists"])
def test_the_k_best_are_the_best_of_all_paths(device, distinct, spread, k):
    graphs = [
        random_fsa(seed, device, states=7, labels=(0, 1, 2), aux=(0, 0, 4, 5), spread=spread) for seed in range(20)
    ]
    batch = fsa.create_fsa_vec(graphs)
    batch.lists = fsa.RaggedTensor([[1, 0, 1, 2][: arc % 5] for arc in range(batch.num_arcs)]).to(device)
    for graph, found in members(batch, fsa.k_best_paths(batch, k, distinct)):
        paths = sorted(oracle.all_paths(graph), key=lambda path: score_of(graph, path))
        keys, found_keys = (
            oracle.values_along(graph, distinct, each) if distinct else map(tuple, each) for each in (paths, found)
        )
        best = {key: score_of(graph, path) for key, path in zip(keys, paths)}
        assert all(path in paths for path in found)
        assert [score_of(graph, path) for path in found] == sorted(best.values(), reverse=True)[:k]
        assert [best.pop(key) for key in found_keys] == [score_of(graph, path) for path in found]


@pytest.mark.parametrize("distinct", [None, "labels"])
def test_the_k_best_may_go_round_cycles(device, distinct):
    batch = fsa.create_fsa_vec(
        [convergent(random_fsa(seed, device, states=4, labels=(0, 1, 2), cyclic=True)) for seed in range(20)]
    )
    for graph, found in members(batch, fsa.k_best_paths(batch, 6, distinct)):
        paths = oracle.listing(graph, max_arcs=7)
        scores = dict(paths).values() if distinct else [score for _, score in paths]
        # A path of more than 7 arcs scores -16 at best.
        expected = [score for score in sorted(scores, reverse=True)[:6] if score > -16]
        assert [score for path in found if (score := score_of(graph, path)) > -16] == expected


def test_countless_ties_do_not_slow_the_search():
    lattice = fsa.convert_dense_to_fsa_vec(fsa.DenseFsaVec(torch.zeros(1, 300, 3), torch.tensor([[0, 0, 300]])))
    for graph in (lattice, from_text("0 0 0;0 0 1;0 0 2;0 1 -1;1")):
        paths = fsa.k_best_paths(graph, 50, "labels").tolist()[0]
        assert len(set(oracle.values_along(graph, "labels", paths))) == 50


@pytest.mark.kernels
def test_sampled_paths_repeat_in_proportion_to_their_probability(device):
    batch = fsa.create_fsa_vec([random_fsa(seed, device, states=5) for seed in range(10)])
    batch.scores[::7] = -math.inf
    for graph, found in members(batch, fsa.random_paths(batch, True, 200)):
        weights = {tuple(path): math.exp(score_of(graph, path)) for path in oracle.all_paths(graph)}
        total, counts = sum(weights.values()), Counter(map(tuple, found))
        assert len(found) == (200 if total else 0)
        assert all(weights[path] for path in counts)
        assert all(abs(counts[path] - 200 * weight / total) <= 1 for path, weight in weights.items() if total)


def test_sampling_stays_varied_after_a_double_has_run_out_of_digits(device):
    frames = fsa.DenseFsaVec(
        torch.tensor([0.3, 0.7], device=device).log().expand(1, 2000, 2), torch.tensor([[0, 0, 2000]])
    )
    lattice = fsa.convert_dense_to_fsa_vec(frames)
    labels = lattice.labels[fsa.random_paths(lattice, True, 20).values].view(20, -1)[:, 1000:-1]
    assert labels.float().mean().item() == pytest.approx(0.7, abs=0.02)


@pytest.mark.parametrize("spread", [1, 500])
def test_entropy_and_expected_cost_equal_sums_over_every_path(device, spread):
    batch = numbered(fsa.create_fsa_vec([random_fsa(seed, device, spread=spread) for seed in range(10)]))
    batch.scores = scores = (
        batch.scores.double().index_fill(0, batch.number[::9].long() - 1, -math.inf).requires_grad_()
    )
    costs = batch.number.double().sin().requires_grad_()
    expected = scores.new_zeros(2, len(batch))
    for i, graph in enumerate(batch):
        paths = [graph.number[path].long() - 1 for path in oracle.all_paths(graph) if score_of(graph, path) > -math.inf]
        if paths:
            log_probs = torch.stack([scores[path].sum() for path in paths]).log_softmax(0)
            expected[0, i] = -log_probs.exp() @ log_probs
            expected[1, i] = log_probs.exp() @ torch.stack([costs[path].sum() for path in paths])
    found = torch.stack([fsa.entropy(batch), fsa.expected_cost(batch, costs)])
    assert_close(found, expected)
    assert_close(*(torch.autograd.grad(each.square().sum(), [scores, costs]) for each in (found, expected)))


def test_bad_arguments_are_named():
    graph = fsa.linear_fsa([1])
    with pytest.raises(ValueError, match="distinct must be"):
        fsa.k_best_paths(graph, 1, "scores")
    with pytest.raises(ValueError, match="num_paths must be 0 or more"):
        fsa.random_paths(graph, True, -1)
    with pytest.raises(ValueError, match="each of 2 arcs"):
        fsa.expected_cost(graph, torch.zeros(3))
    graph.scores[0] = math.nan
    with pytest.raises(ValueError, match=r"random_paths: .* NaN"):
        fsa.random_paths(graph, True, 1)
