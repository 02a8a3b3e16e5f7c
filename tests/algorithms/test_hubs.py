"""States with many arcs, of which the beam search on a CPU tries only those with likely labels."""

import math

import pytest
import torch

import fsa
import oracle
from examples import dense, numbered, random_frames, random_fsa, same


def with_hubs(seed, classes, device):
    graph = random_fsa(seed, device, states=12, density=350, labels=range(classes), cyclic=True)
    return numbered(fsa.arc_sort(graph))


def peaky_frames(seed, count, classes, device):
    """From one likely class to all of them, with ties, and with classes that cannot be."""
    spreads = 4.0 ** (torch.arange(count, device=device)[:, None] % 4)
    log_probs = (random_frames(seed, count, classes, device=device) * spreads * 4).round() / 4
    log_probs[::3, 1::2] = -math.inf
    return log_probs


def searched(graph, log_probs, *limits):
    beam, min_active, max_active = limits
    frames = dense(log_probs[None], [len(log_probs)])
    return fsa.intersect_dense_pruned(graph, frames, beam, 1e9, min_active, max_active, None, "frame")


def assert_follows_the_rule(graph, log_probs, *limits):
    lattice = searched(graph, log_probs, *limits)
    found = set(zip(lattice.frame.tolist(), (lattice.number - 1).tolist()))
    assert found == oracle.searched_arcs(graph, log_probs.tolist(), *limits) != set()


@pytest.mark.parametrize("limits", [(2.5, 0, 8), (0.25, 5, 8), (9, 1, 3)])
@pytest.mark.parametrize("classes", [5, 32, 33, 200])
def test_the_search_of_hubs_follows_its_rule(device, classes, limits):
    graph = with_hubs(classes, classes, device)
    graph.scores = graph.scores + 1  # A hub's best arc may gain.
    assert_follows_the_rule(graph, peaky_frames(classes, 20, classes, device), *limits)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_hubs_best_arc_makes_up_for_an_unlikely_class(device, dtype):
    graph, log_probs = fsa.ctc_topo(299, device=device), torch.full((12, 300), -30.0, device=device)
    graph.scores, log_probs[:, 0], log_probs[3, 77] = graph.scores.to(dtype), 0, -20
    for gain, expected in ((0, 0), (21, 1)):
        graph.scores[77] = gain  # In place, and after a search: nothing is remembered of the graph.
        assert searched(graph, log_probs, 5, 0, 8).get_tot_scores(True, False).item() == expected


def test_hubs_need_not_be_sorted(device):
    graph = numbered(random_fsa(0, device, states=12, density=350, labels=range(90), cyclic=True))
    assert_follows_the_rule(graph, peaky_frames(0, 20, 90, device), 2.5, 0, 8)


@pytest.mark.parametrize("score", [math.nan, math.inf])
def test_a_bad_score_is_reported_even_on_an_unlikely_label(device, score):
    graph, log_probs = fsa.ctc_topo(299, device=device), torch.full((12, 300), -30.0, device=device)
    log_probs[:, 0], log_probs[:, 1], log_probs[3, 1] = 0, -math.inf, -1
    graph.scores[301 + 77] = score  # On state 1, which is alive for one frame and never leads.
    with pytest.raises(ValueError, match="scores of the graph"):
        searched(graph, log_probs, 5, 0, 2)


def test_each_graph_of_a_batch_has_its_own_hubs(device):
    graphs, log_probs = [with_hubs(0, 90, device) for _ in range(3)], peaky_frames(0, 20, 90, device)
    for i, graph in enumerate(graphs):
        graph.scores = graph.scores * 4**i + 3 * i
    frames = dense(log_probs.expand(3, -1, -1), [20] * 3)
    together = fsa.intersect_dense_pruned(fsa.create_fsa_vec(graphs), frames, 2.5, 1e9, 0, 8)
    for i, graph in enumerate(graphs):
        assert same(together[i], searched(graph, log_probs, 2.5, 0, 8)[0])
