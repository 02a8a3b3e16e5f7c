import random

import pytest

import fsa
import oracle
from examples import from_text, ints, numbered, random_fsa, random_rows, same


def with_lists(seed, device):
    graph, rng = numbered(random_fsa(seed, device, labels=(0, 1, 2))), random.Random(seed)
    rows = [random_rows(rng, 1, lambda: rng.randint(0, 5)) for _ in range(graph.num_arcs + 1)]
    graph.aux_labels = fsa.RaggedTensor([*rows, [1]]).to(device)[: graph.num_arcs]
    return graph


@pytest.mark.parametrize("seed", range(0, 30, 10))
def test_expanding_inverting_and_projecting_keep_every_path(device, seed):
    graphs = fsa.create_fsa_vec([with_lists(seed + i, device) for i in range(10)])
    results = fsa.expand_ragged_attributes(graphs), fsa.invert(graphs), fsa.project(graphs, "aux_labels")
    for graph, expanded, inverted, outputs, inputs in zip(graphs, *results, fsa.project(graphs)):
        paths = oracle.listing(graph, "aux_labels", "number")
        assert oracle.listing(expanded, "aux_labels", "number") == paths
        assert oracle.listing(inverted, "aux_labels", "number") == sorted((b, a, *rest) for a, b, *rest in paths)
        assert oracle.listing(outputs, "number") == sorted(path[1:] for path in paths)
        assert same(inputs, graph)
        assert not hasattr(inputs, "aux_labels") and not hasattr(outputs, "aux_labels")


def test_chains_follow_their_source_as_in_k2(device):
    graph = from_text("0 1 1 [11 12] 1;0 2 -1 [7] 2;1 2 -1 [-1] 4;2", device, ragged_label_names=["aux_labels"])
    graph.mark, graph.mark_filler = ints([1, 2, 3], device), 9
    result, arc_map = fsa.expand_ragged_attributes(graph, ret_arc_map=True)
    assert fsa.to_str(result) == "0 1 1 11 1 1\n0 2 0 7 2 2\n1 3 0 12 9 0\n2 4 -1 -1 9 0\n3 4 -1 -1 3 4\n4\n"
    assert arc_map.tolist() == [0, 1, -1, -1, 2]


def test_symbol_tables_follow_their_labels():
    graph = fsa.linear_fst([1], [1])
    graph.labels_sym, graph.aux_labels_sym = fsa.SymbolTable.from_str("a 1"), fsa.SymbolTable.from_str("b 1")
    assert fsa.invert(graph).aux_labels_sym[1] == fsa.project(graph).labels_sym[1] == "a"
    assert fsa.project(graph, "aux_labels").labels_sym[1] == "b"


def test_only_ragged_integers_can_be_expanded():
    with pytest.raises(ValueError, match="'aux_labels' is not an attribute with a ragged row"):
        fsa.expand_ragged_attributes(fsa.linear_fst([1], [2]), ragged_attribute_names=["aux_labels"])


@pytest.mark.parametrize("last, expected", [(-1, [7, 0, 0, -1]), (0, [7, 0, 0, -1]), (8, [7, 8, 0, -1])])
def test_plain_aux_labels_end_with_the_chain_of_a_final_arc(device, last, expected):
    graph = fsa.linear_fsa([1], device)
    graph.aux_labels, graph.words = ints([7, last], device), fsa.RaggedTensor([[], [2, 3]], device=device)
    assert fsa.expand_ragged_attributes(graph).aux_labels.tolist() == expected
