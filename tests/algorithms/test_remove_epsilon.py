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
