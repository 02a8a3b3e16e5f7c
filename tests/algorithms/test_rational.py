import itertools

import pytest
import torch

import fsa
import oracle
from examples import from_text, numbered, random_fsa, same


def transducers(seed, device, count=10, **options):
    return [random_fsa(seed + i, device, labels=(0, 1, 2), aux=(0, 4, 5), **options) for i in range(count)]


def listed(graph, **options):
    return oracle.listing(graph, "aux_labels", **options)


def joined(*listings):
    choices = itertools.product(*listings)
    return sorted((sum((p[0] for p in ps), ()), sum((p[1] for p in ps), ()), sum(p[2] for p in ps)) for ps in choices)


@pytest.mark.parametrize("seed", range(0, 30, 10))
def test_union_has_the_paths_of_every_member(device, seed):
    graphs = transducers(seed, device, cyclic=True)
    expected = sorted(path for graph in graphs for path in listed(graph, max_arcs=4))
    assert listed(fsa.union(fsa.create_fsa_vec(graphs)), max_arcs=5) == expected
    assert fsa.union(fsa.create_fsa_vec([])).shape == fsa.union(graphs[9]).shape == (0, None)


@pytest.mark.parametrize("seed", range(3))
def test_concat_has_each_path_of_one_followed_by_each_of_the_next(device, seed):
    firsts, seconds = transducers(seed, device, states=4), transducers(seed + 13, device, states=4)
    last = from_text("0 1 2 4 -1;1 2 -1 -1 -2;2", device, acceptor=False)
    results = fsa.concat(fsa.create_fsa_vec(firsts), fsa.create_fsa_vec(seconds), last)
    assert [listed(result) for result in results] == [
        joined(*map(listed, (*pair, last))) for pair in zip(firsts, seconds)
    ]
    assert torch.equal(results.aux_labels == -1, results.labels == -1)
    assert fsa.concat(last, last).shape == (5, None)


def test_concat_refuses_to_drop_an_attribute():
    with pytest.raises(AttributeError, match="input 1 has the attribute 'aux_labels'"):
        fsa.concat(fsa.linear_fsa([1]), fsa.linear_fst([1], [2]))


@pytest.mark.parametrize("seed", range(0, 40, 10))
def test_closure_repeats_whole_paths_even_where_arcs_reenter_the_start(device, seed):
    graphs = transducers(seed, device, 9, states=4, density=1.5, cyclic=True)
    for graph, closed in zip(graphs, fsa.closure(fsa.create_fsa_vec([numbered(graph) for graph in graphs]))):
        paths = [tuple(arc + 1 for arc in path) for path in oracle.all_paths(graph, 4)]
        repeats = [
            sum(chosen, ())
            for count in range(5)
            for chosen in itertools.product(paths, repeat=count)
            if sum(map(len, chosen)) <= 4
        ]
        found = oracle.values_along(closed, "number", oracle.all_paths(closed, 9))
        assert sorted(path for path in found if len(path) <= 4) == sorted(repeats)
        assert torch.equal(closed.aux_labels == -1, closed.labels == -1)


@pytest.mark.parametrize("seed", range(0, 30, 10))
def test_reverse_reads_every_path_backwards(device, seed):
    graphs = transducers(seed, device, cyclic=True)
    for graph, result in zip(graphs, fsa.reverse(fsa.create_fsa_vec(graphs))):
        expected = sorted((labels[::-1], aux[::-1], score) for labels, aux, score in listed(graph, max_arcs=4))
        assert listed(result, max_arcs=5) == expected


@pytest.mark.parametrize(
    ("operation", "expected"),
    [
        (fsa.closure, "0 1 1 1;0 0 0 2;0 2 -1 0;1 0 0 3;2"),
        (fsa.reverse, "0 2 0 2;0 1 0 3;1 2 1 1;2 3 -1 0;3"),
        (
            lambda g: fsa.union(fsa.create_fsa_vec([g, g])),
            "0 1 0;0 3 0;1 2 1 1;1 5 -1 2;2 5 -1 3;3 4 1 1;3 5 -1 2;4 5 -1 3;5",
        ),
        (fsa.add_epsilon_self_loops, "0 0 0;0 1 1 1;0 2 -1 2;1 1 0;1 2 -1 3;2"),
        (lambda g: fsa.replace_fsa(g, g), "0 1 0 1;0 4 -1 2;1 2 1 1;1 3 0 2;2 3 0 3;3 4 -1 3;4"),
    ],
)
def test_states_and_arcs_are_in_k2s_order_and_pass_gradients(device, operation, expected):
    graph = from_text("0 1 1 1;0 2 -1 2;1 2 -1 3;2", device).requires_grad_(True)
    result = operation(graph)
    assert same(result, from_text(expected))
    result.scores.sum().backward()
    assert graph.grad.tolist() == [result.scores.tolist().count(score) for score in (1, 2, 3)]


@pytest.mark.parametrize("seed", range(0, 30, 10))
def test_replacing_substitutes_every_path_for_a_label(device, seed):
    parts = [random_fsa(seed + i, device, states=4, labels=(0, 7, 8)) for i in (8, 9)]  # The second is empty.
    choices = {2: oracle.listing(parts[0]), 3: [], 1: [((1,), 0)]}
    indexes = [random_fsa(seed + i, device, states=4) for i in range(10)]
    results, index_map, src_map = fsa.replace_fsa(fsa.create_fsa_vec(parts), fsa.create_fsa_vec(indexes), 2, True)
    assert torch.equal(index_map < 0, src_map >= 0)
    for index, result in zip(indexes, results):
        assert oracle.listing(result) == sorted(
            (sum((labels for labels, _ in chosen), ()), score + sum(each for _, each in chosen))
            for symbols, score in oracle.listing(index)
            for chosen in itertools.product(*(choices[symbol] for symbol in symbols))
        )


def test_self_loops_come_and_go(device):
    graphs = fsa.arc_sort(fsa.create_fsa_vec([random_fsa(seed, device) for seed in range(10)]))
    looped, arc_map = fsa.add_epsilon_self_loops(graphs, ret_arc_map=True)
    arcs = looped.arcs_as_tensor()
    assert torch.equal(arcs[:, 0] == arcs[:, 1], arc_map == -1)
    assert looped.num_arcs == graphs.num_arcs + sum(max(graph.shape[0] - 1, 0) for graph in graphs)
    assert looped.properties & fsa.fsa_properties.ARC_SORTED
    assert same(fsa.remove_epsilon_self_loops(looped), graphs)
