import pytest
import torch

import fsa
import oracle
from examples import from_text, random_fsa


@pytest.mark.parametrize("push", [False, True])
@pytest.mark.parametrize("seed", range(0, 30, 10))
def test_every_path_stays_with_its_attributes_and_twins_merge(device, seed, push):
    graphs = [random_fsa(seed + i, device, labels=(0, 1), aux=(0, 4), cyclic=i % 2, spread=i % 3) for i in range(10)]
    doubled = fsa.create_fsa_vec([fsa.union(fsa.create_fsa_vec([graph, graph])) for graph in graphs])
    for graph, twice, result in zip(graphs, doubled, fsa.minimize(doubled, push=push)):
        assert oracle.listing(result, "aux_labels", max_arcs=5) == oracle.listing(twice, "aux_labels", max_arcs=5)
        assert result.shape[0] <= graph.shape[0] + 1


def test_scores_are_pushed_first_even_where_the_start_is_reentered(device):
    graph = from_text("0 1 1 -1;0 2 -1 -5;1 0 1 -3;1 2 -1 -6;2", device)
    assert fsa.to_str(fsa.minimize(graph)) == "0 0 1 -2\n0 1 -1 -5\n1\n"
    assert fsa.minimize(graph, push=False).shape[0] == 3


def test_equal_arcs_are_counted(device):
    graph = from_text("0 1 1;0 2 2;1 3 3;2 3 3;2 3 3;3 4 -1;4", device)
    assert fsa.minimize(graph).shape[0] == 5


def test_a_long_chain_is_minimized_without_a_pass_for_each_state():
    chain = fsa.linear_fsa([1] * 200_000)
    assert fsa.minimize(fsa.union(fsa.create_fsa_vec([chain, chain]))).shape[0] == chain.shape[0] + 1


def test_gradients_and_nan_are_refused():
    graph = fsa.linear_fsa([1])
    with pytest.raises(ValueError, match="not differentiable"):
        fsa.minimize(graph.clone().requires_grad_(True))
    graph.scores[0] = torch.nan
    with pytest.raises(ValueError, match="NaN"):
        fsa.minimize(graph)
