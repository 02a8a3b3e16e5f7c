"""Best paths, pushing, pruning and log-semiring constructions, on graphs with cycles."""

import math

import pytest
import torch
from torch.testing import assert_close

import fsa
import oracle
from examples import convergent, from_text, ints, numbered, random_fsa, same


def cyclic(seed, device, **options):
    options = {"labels": (0, 1, 2), "cyclic": True, **options}
    return [convergent(random_fsa(seed + i, device, **options)) for i in range(10)]


def sums(graph, scores=None):
    return oracle.sums_by_labels(graph, (1, 2), 3, scores)


def with_positive_scores(graph, seed):
    """The same score for every path and cycle, but not for every arc."""
    arcs = graph.arcs_as_tensor().long()
    potentials = torch.randint(-9, 9, (graph.shape[0] + 1,), generator=torch.Generator().manual_seed(seed)).to(
        arcs.device
    )
    potentials[0] = potentials[graph.shape[0] - 1] = 0
    graph.scores = graph.scores + potentials[arcs[:, 1]] - potentials[arcs[:, 0]]
    return graph


@pytest.mark.parametrize("seed", range(0, 40, 10))
def test_the_best_path_is_found_round_cycles(device, seed):
    graphs = [with_positive_scores(graph, seed) for graph in cyclic(seed, device, states=8)]
    for graph, best in zip(graphs, fsa.shortest_path(fsa.create_fsa_vec(graphs))):
        paths = oracle.listing(graph, max_arcs=7)
        found = oracle.listing(best)
        assert [score for _, score in found] == sorted(score for _, score in paths)[-1:]
        assert set(found) <= set(paths)


def test_an_acyclic_graph_breaks_ties_alike_beside_a_cyclic_one(device):
    graphs = [numbered(random_fsa(seed, device, spread=0)) for seed in range(10)]
    loop = numbered(from_text("0 0 1;0 1 -1;1", device))
    alone, together = (fsa.shortest_path(fsa.create_fsa_vec([*graphs, *extra])) for extra in ([], [loop]))
    assert together.number.tolist() == [*alone.number.tolist(), 2]


@pytest.mark.parametrize(
    "operation",
    [fsa.shortest_path, fsa.push_weights, fsa.minimize, lambda g: fsa.prune(g, 1), lambda g: fsa.k_best_paths(g, 2)],
)
def test_a_cycle_that_gains_is_named_only_if_it_is_on_a_path(device, operation):
    gaining = from_text("0 1 1;1 2 1 -1;2 3 1 3;3 1 1 -1;3 4 -1;4", device)
    with pytest.raises(
        ValueError, match="automaton 1 has no best path, since the cycle 1 -> 2 -> 3 -> 1 has a positive"
    ):
        operation(fsa.create_fsa_vec([fsa.linear_fsa([1], device), gaining]))
    operation(from_text("0 1 1;0 2 1 -inf;0 4 -1;1 1 1 5;2 2 1 5;2 4 -1;3 3 1 5;3 4 -1;4", device))


def test_a_cycle_of_a_million_states_overflows_no_stack():
    states = torch.arange(1_000_000)
    labels = torch.ones(2 * len(states), dtype=torch.int32).index_fill(0, states[-1], -1)
    graph = fsa.Fsa.from_arcs(
        states.repeat(2), torch.cat([states + 1, (states - 1).clamp(min=0)]), labels, -labels.abs().float()
    )
    assert fsa.shortest_path(graph).num_arcs == len(states)


@pytest.mark.parametrize("to_final", [False, True])
@pytest.mark.parametrize("log_semiring", [False, True])
@pytest.mark.parametrize("is_cyclic", [False, True])
def test_pushing_keeps_path_scores_and_normalizes_states(device, is_cyclic, log_semiring, to_final):
    graphs = fsa.connect(fsa.create_fsa_vec(cyclic(0, device, cyclic=is_cyclic)))
    options = {"log_semiring": log_semiring, "to_final": to_final}
    pushed, normalized = fsa.push_weights(graphs, **options), fsa.push_weights(graphs, **options, remove_total=True)
    for graph, kept, unit in zip(graphs, pushed, normalized):
        assert_close(sums(kept).log(), sums(graph).log(), atol=1e-4, rtol=0)
        states = unit.arcs_as_tensor()[:, int(to_final)]
        for state in set(states.tolist()) - ({0, unit.shape[0] - 1} if to_final else set()):
            scores = unit.scores[states == state]
            assert (scores.logsumexp(0) if log_semiring else scores.max()).item() == pytest.approx(0, abs=1e-5)


@pytest.mark.parametrize(
    "text", ["0 0 0 0;0 1 -1;1", "0 1 0 -1;1 0 0 1;1 2 -1;2", "0 1 0;0 1 0;1 2 0 -.6;2 0 0;2 3 -1;3"]
)
def test_a_sum_that_diverges_is_refused(device, text):
    for operation in (fsa.push_weights, fsa.remove_epsilon):
        with pytest.raises(ValueError, match="does not converge"):
            operation(from_text(text, device), log_semiring=True)


def test_a_cycle_that_is_almost_certain_is_summed_exactly():
    graph = from_text("0 1 0;1 0 0;1 2 -1;2")
    graph.scores = torch.tensor([0, math.log(0.999), 0], dtype=torch.float64)
    assert fsa.remove_epsilon(graph, log_semiring=True).scores.exp().tolist() == pytest.approx([1000], rel=1e-8)


@pytest.mark.parametrize("seed", range(0, 30, 10))
def test_log_epsilon_removal_keeps_sums_and_their_gradients(device, seed):
    graphs = fsa.create_fsa_vec(cyclic(seed, device, labels=(0, 0, 1, 2)))
    graphs.scores = scores = graphs.scores.double().requires_grad_()
    results = fsa.remove_epsilon(graphs, log_semiring=True)
    assert results.properties & fsa.fsa_properties.EPSILON_FREE
    found, expected = (torch.cat([sums(graph) for graph in batch]) for batch in (results, graphs))
    assert_close(found, expected, atol=1e-14, rtol=1e-9)
    signs = torch.linspace(-1, 1, len(found)) * (-1) ** torch.arange(len(found))
    assert_close(
        *(torch.autograd.grad((each * signs).sum(), scores) for each in (found, expected)), atol=1e-12, rtol=1e-8
    )


@pytest.mark.parametrize("seed", range(0, 30, 10))
def test_log_determinization_keeps_sums(device, seed):
    graphs = [
        *cyclic(seed, device, labels=(1, 2), cyclic=False),
        from_text("0 1 1 -1;0 2 1 -2;1 1 2 -1;1 3 -1;2 2 2 -1;2 3 -1;3", device),
    ]
    results = fsa.determinize(fsa.create_fsa_vec(graphs), log_semiring=True)
    assert results.properties & fsa.fsa_properties.ARC_SORTED_AND_DETERMINISTIC
    for graph, result in zip(graphs, results):
        assert_close(sums(result).log(), sums(graph).log(), atol=1e-4, rtol=0)


@pytest.mark.parametrize("beam", [0, 1.5, 4])
@pytest.mark.parametrize("is_cyclic", [False, True])
def test_pruning_keeps_exactly_the_arcs_of_the_paths_in_the_beam(device, is_cyclic, beam):
    graphs = [numbered(graph) for graph in cyclic(0, device, cyclic=is_cyclic, states=5)]
    for graph, pruned in zip(graphs, fsa.prune(fsa.create_fsa_vec(graphs), beam)):
        paths = oracle.listing(graph, "number", max_arcs=9)
        best = max((score for *_, score in paths), default=0)
        assert set(pruned.number.tolist()) == {arc for _, arcs, score in paths if score >= best - beam for arc in arcs}


def test_a_beam_of_zero_keeps_the_best_path_despite_rounding(device):
    chain = fsa.linear_fsa([1] * 5000, device)
    chain.scores = 1e3 * torch.randn(5001, dtype=torch.float64, generator=torch.Generator().manual_seed(0)).to(device)
    assert same(fsa.prune(chain, 0), chain)
    assert fsa.prune_on_arc_post(fsa.linear_fsa([1, 2], device), 1.0).num_arcs == 3


def test_pruning_on_posteriors_keeps_the_likely_arcs_and_every_state(device):
    graph = from_text(f"0 1 1 {math.log(0.7)};0 2 2 {math.log(0.3)};1 3 -1;2 3 -1;3", device)
    assert same(fsa.prune_on_arc_post(graph, 0.5, True), from_text(f"0 1 1 {math.log(0.7)};1 3 -1;3"))


@pytest.mark.parametrize("log_semiring", [False, True])
def test_random_equivalence_sees_scores_and_labels(device, log_semiring):
    graphs = fsa.create_fsa_vec(cyclic(0, device))
    assert fsa.is_rand_equivalent(graphs, fsa.remove_epsilon(graphs, log_semiring=log_semiring), log_semiring)
    one, worse = from_text("0 1 1;0 1 2 -9;1 2 -1;2", device), from_text("0 1 1;0 1 2 -10;1 2 -1;2", device)
    assert not fsa.is_rand_equivalent(one, worse, log_semiring)
    assert fsa.is_rand_equivalent(one, worse, log_semiring, beam=5)
    assert not fsa.is_rand_equivalent(fsa.linear_fsa([1]), one, log_semiring)
    assert not fsa.is_rand_equivalent(
        fsa.linear_fsa([1]), fsa.linear_fsa([0, 1]), log_semiring, treat_epsilons_specially=False
    )


def test_a_long_ring_with_poor_shortcuts_is_solved_in_both_semirings():
    """Taken breadth first, each state would improve thousands of times."""
    size = 30_000
    states = torch.arange(size)
    graph = fsa.Fsa.from_arcs(
        torch.cat([states, states, states[-1:]]),
        torch.cat([(states + 2) % size, (states + 1) % size, states[-1:] + 1]),
        [2] * size + [1] * size + [-1],
        torch.tensor([-5.0] * size + [-1.0] * size + [0], dtype=torch.float64),
    )
    assert fsa.shortest_path(graph).labels.tolist() == [1] * (size - 1) + [-1]
    before, total = -math.inf, 0.0
    for _ in range(size - 1):
        before, total = total, total - 1 + math.log1p(math.exp(before - total - 4))
    assert fsa.push_weights(graph, log_semiring=True).scores[:2].logsumexp(0).item() == pytest.approx(total)


def test_the_later_of_tied_parallel_arcs_wins_within_a_cycle(device):
    graph = fsa.Fsa.from_arcs([0, 0, 1, 1], [1, 1, 0, 2], ints([1, 2, 3, -1], device), [0, 0, 0, 0])
    assert fsa.shortest_path(graph).labels.tolist() == [2, -1]


def test_random_equivalence_names_the_input_that_has_no_totals():
    bounded, gaining = (fsa.Fsa.from_arcs([0, 0], [0, 1], [0, -1], [score, 0]) for score in (-1, 1))
    with pytest.raises(ValueError, match="b has a cycle of epsilons"):
        fsa.is_rand_equivalent(bounded, gaining, log_semiring=False)


def test_connect_removes_a_dead_end_cycle():
    """States 2 and 3 feed each other and never reach the final state."""
    graph = fsa.connect(fsa.Fsa.from_str("0 1 1 -1\n1 2 2 0\n1 4 -1 -2\n2 3 3 0\n3 2 4 0\n4"))
    assert graph.labels.tolist() == [1, -1]
    assert graph.get_tot_scores(log_semiring=True).tolist() == pytest.approx([-1 - 2])


def test_the_total_of_a_self_loop_is_a_geometric_series(device):
    graph = fsa.Fsa.from_str(f"0 1 1 -1\n1 1 2 {math.log(0.25)}\n1 2 -1 0\n2").to(device)
    assert graph.get_tot_scores().tolist() == pytest.approx([-1 - math.log(1 - 0.25)])
    assert graph.get_tot_scores(log_semiring=False).tolist() == [-1]


@pytest.mark.parametrize("seed", range(5))
def test_a_total_over_cycles_and_its_gradient_equal_those_of_a_matrix_inverse(device, seed):
    generator = torch.Generator().manual_seed(seed)
    sources, dests = torch.randint(6, (2, 20), generator=generator).tolist()
    graph = fsa.Fsa.from_arcs([*sources, 0, 5], [*dests, 5, 6], [1] * 21 + [-1])
    scores = (-2 - torch.rand(22, dtype=torch.float64, generator=generator)).requires_grad_()
    flows = torch.zeros(7, 7, dtype=torch.float64).index_put(
        tuple(graph.arcs_as_tensor()[:, :2].long().T), scores.exp(), accumulate=True
    )
    expected = torch.linalg.inv(torch.eye(7) - flows)[0, 6].log()
    graph.scores = scores
    others = [fsa.linear_fsa([1]), fsa.Fsa.from_str("0 0 1 5\n1")]  # The second gains, but on no path.
    totals = fsa.create_fsa_vec([graph, *others]).to(device).get_tot_scores().cpu()
    assert totals.tolist() == pytest.approx([expected.item(), 0, -math.inf])
    torch.testing.assert_close(*(torch.autograd.grad(total, scores) for total in (totals[0], expected)))
