import itertools
import random

import pytest
import torch

import fsa
import oracle
from examples import numbered, random_fsa


@pytest.mark.parametrize("seed", range(0, 100, 10))
def test_every_label_sequence_keeps_its_best_score(device, seed):
    graphs = [random_fsa(seed + i, device, states=8, labels=(0, 0, 1, 2), cyclic=True) for i in range(10)]
    result = fsa.remove_epsilon(fsa.create_fsa_vec(graphs))
    assert result.properties & fsa.fsa_properties.EPSILON_FREE
    for i, graph in enumerate(graphs):
        assert oracle.best_by_labels(result[i], 4) == oracle.best_by_labels(graph, 4)


@pytest.mark.parametrize("seed", range(30))
def test_each_new_path_is_an_old_one_with_its_attributes_and_gradient(device, seed):
    graph = numbered(random_fsa(seed, device, states=10, labels=(0, 1, 2))).requires_grad_(True)
    graph.pairs = torch.stack([graph.scores, -graph.scores], dim=1)
    result = fsa.remove_epsilon(graph)
    found = oracle.listing(result, "number")
    assert len(set(found)) == len(found)
    assert set(found) <= set(oracle.listing(graph, "number"))
    assert torch.equal(result.pairs[:, 1], -result.scores)
    grads = [torch.autograd.grad(x.get_tot_scores(True, False), graph.scores) for x in (result, graph)]
    torch.testing.assert_close(*grads)


def test_aux_labels_turn_ragged_without_zeros_or_the_final_label(device):
    result = fsa.remove_epsilon(fsa.linear_fst([0, 1, 0, 0], [5, 0, 6, 7]).to(device))
    assert (result.labels.tolist(), result.aux_labels.values.tolist()) == ([1, -1], [5, 6, 7])


@pytest.mark.parametrize("text", ["0 0 0 1\n0 1 -1\n1", "0 1 1\n1 2 0\n2 3 0 1\n3 2 0 -0.5\n3 4 -1\n4"])
def test_a_cycle_of_epsilons_that_gains_is_refused(device, text):
    with pytest.raises(ValueError, match="cycle of epsilons has a positive score"):
        fsa.remove_epsilon(fsa.Fsa.from_str(text).to(device))


def test_aux_labels_turn_ragged_even_with_no_epsilon_to_remove(device):
    result = fsa.remove_epsilon(fsa.linear_fst([1, 2], [5, 0]).to(device))
    assert (result.labels.tolist(), result.aux_labels.tolist()) == ([1, 2, -1], [[5], [], []])


def from_rows(rows, device):
    """From (source, dest, label, score) in any order."""
    lines = [" ".join(map(str, row)) for row in sorted(rows)]
    return fsa.Fsa.from_str("\n".join([*lines, str(max(row[1] for row in rows))])).to(device)


@pytest.mark.parametrize("run", [2, 3, 6])
def test_epsilons_in_a_row_before_a_wide_state_do_not_multiply_arcs(device, run):
    """A word-piece LG in small: a disambiguation symbol, back-offs, then the unigram state."""
    words, pieces = 2000, 500
    unigram = run * words + 1
    rows = [(0, word, word, 0) for word in range(1, words + 1)]
    for state in range(1, unigram):
        rows += [(state, 0, 1 + (state - 1) // words, -1), (state, min(state + words, unigram), 0, -1)]
    rows += [(unigram, piece, piece, -3) for piece in range(1, pieces + 1)] + [(unigram, unigram + 1, -1, 0)]
    graph = from_rows(rows, device)
    # Each labelled arc comes out once, and again into the unigram state if it enters a word's.
    assert fsa.remove_epsilon(graph).num_arcs <= (graph.labels != 0).sum() + words + pieces


@pytest.mark.parametrize("seed", range(20))
def test_trees_of_epsilons_before_a_wide_state_keep_each_best_score(device, seed):
    """Most of their states are entered by one epsilon alone, and some have no labelled arc."""
    rng, wide = random.Random(seed), 13
    rows = [(0, root, root, 0) for root in (1, 2, 3)]
    for state in range(1, wide):
        rows += [(rng.randrange(1, state), state, 0, -rng.randrange(4))] if state > 3 else []
        rows += [(state, wide, 0, -rng.randrange(4))]
        rows += [(state, rng.choice([0, 1, wide]), rng.randrange(1, 4), -rng.randrange(4))] * rng.randrange(2)
    rows += [(rng.randrange(1, wide), rng.randrange(1, wide), rng.randrange(2), -1)]
    rows += [(wide, wide + 1, label, -1) for label in range(4, 24)] + [(wide + 1, wide + 2, -1, 0)]
    graph = from_rows(rows, device)
    assert oracle.best_by_labels(fsa.remove_epsilon(graph), 4) == oracle.best_by_labels(graph, 4)


@pytest.mark.parametrize(("entering", "leaving"), [(300, 2), (2, 300)])
def test_a_run_of_epsilons_joins_the_side_with_fewer_arcs(device, entering, leaving):
    """Each of 50 states has a loop, and two epsilons to one shared state."""
    shared, rows = 101, []
    for state in range(1, 51):
        rows += [(0, state, label, 0) for label in range(1, entering + 1)]
        rows += [(state, 0, 1, 0), (state, state + 50, 0, 0), (state + 50, shared, 0, 0)]
    rows += [(shared, 0, label, 0) for label in range(1, leaving)] + [(shared, shared + 1, -1, 0)]
    graph = from_rows(rows, device)
    assert fsa.remove_epsilon(graph).num_arcs <= (graph.labels != 0).sum() + 50 * 2


def backoff_tree(seed, device):
    """A cyclic automaton with narrow and wide states. Its epsilons form a tree, so no two runs join the same states."""
    rng, final = random.Random(seed), 9
    order, rows = rng.sample(range(final), final), [(rng.randrange(final), final, -1, 0)]
    for i, state in enumerate(order):
        if i and rng.random() < 0.85:
            rows.append((state, rng.choice(order[max(0, i - 2) : i]), 0, -rng.randrange(1, 99) / 32))
        for _ in range(rng.choice([0, 1, 1, 2]) if i else 8):
            rows.append((state, rng.randrange(final), rng.randint(1, 2), -rng.randrange(1, 99) / 32))
    return numbered(from_rows(rows, device)).requires_grad_(True)


@pytest.mark.parametrize("seed", range(40))
def test_either_direction_keeps_each_path_once_with_its_gradient(device, seed):
    """LF-MMI sums over a back-off model after this tropical removal, so a path may be neither lost nor doubled."""
    graph = backoff_tree(seed, device)
    result = fsa.remove_epsilon(graph)
    found, expected = (oracle.sums_by_labels(each, (1, 2), 4) for each in (result, graph))
    torch.testing.assert_close(found, expected)
    if expected.any():
        torch.testing.assert_close(*(torch.autograd.grad(sums.sum(), graph.scores) for sums in (found, expected)))
    arcs = oracle.arcs_of(graph)
    for (_, _, label, score), numbers in zip(oracle.arcs_of(result), result.number.tolist()):
        path = [arcs[number - 1] for number in numbers]
        assert all(before[1] == after[0] for before, after in itertools.pairwise(path))
        assert ([arc[2] for arc in path if arc[2]], sum(arc[3] for arc in path)) == ([label], score)


def test_the_result_is_no_larger_than_joining_every_epsilon_forward(device):
    graphs = [backoff_tree(seed, device) for seed in range(100)]
    sizes = [[fsa.remove_epsilon(graph, log_semiring=sums).num_arcs for sums in (False, True)] for graph in graphs]
    assert all(chosen <= forward for chosen, forward in sizes)
    assert sum(chosen < forward for chosen, forward in sizes) > 50
