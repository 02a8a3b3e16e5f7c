import math

import pytest
import torch

import fsa
import oracle
from examples import ints, random_fsa


@pytest.mark.parametrize(("remove_eps", "rows"), [(True, [[5], [], [-1]]), (False, [[5], [0], [-1]])])
def test_an_attribute_turns_ragged(device, remove_eps, rows):
    graph = fsa.linear_fsa([1, 2]).to(device)
    graph.words = words = ints([5, 0, -1], device)
    assert graph.convert_attr_to_ragged_("words", remove_eps) is graph
    words.zero_()
    assert graph.words.tolist() == rows
    with pytest.raises(TypeError, match="words must be an int32 or int64 tensor"):
        graph.convert_attr_to_ragged_("words")
    with pytest.raises(ValueError, match="labels cannot be ragged"):
        graph.convert_attr_to_ragged_("labels")


@pytest.mark.parametrize("seed", range(4))
def test_stochastic_scores_sum_to_one_at_each_state_and_have_gradients(device, seed):
    batch = fsa.create_fsa_vec([random_fsa(seed + i, device, cyclic=True) for i in (0, 6)])
    given = batch.scores.double().requires_grad_()

    def stochastic(scores):
        batch.set_scores_stochastic_(scores)
        return batch.scores

    assert torch.autograd.gradcheck(stochastic, given)
    stochastic(given)
    for graph in batch:
        arcs = oracle.arcs_of(graph)
        for state in {arc[0] for arc in arcs}:
            assert sum(math.exp(arc[3]) for arc in arcs if arc[0] == state) == pytest.approx(1)
    with pytest.raises(ValueError, match="scores needs an entry for each"):
        stochastic(given[1:])


def test_renamed_scores_stay_as_well(device):
    graph = fsa.Fsa.from_arcs([0], [1], ints([-1], device), [2.0]).rename_tensor_attribute_("scores", "lm_scores")
    graph.scores *= 3
    assert graph.scores.tolist() == [6] and graph.lm_scores.tolist() == [2]


def test_requires_grad_may_be_assigned(device):
    graph = fsa.linear_fsa([1], device)
    graph.requires_grad = True
    graph.get_tot_scores(True, True).backward()
    assert graph.grad.tolist() == [1, 1]
