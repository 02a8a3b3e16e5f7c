import copy
import itertools
import pickle

import pytest
import torch
from torch.testing import assert_close

import fsa
import ragged

SOURCES, DESTS, LABELS = [[1, 0, 0], [], [0, 0]], [[2, 1, 0], [], [1, 0]], [[-1, 5, 6], [], [-1, 7]]
SCORES, AUX = [[1.0, 2.0, 3.0], [], [4.0, 5.0]], [[-1, 8, 9], [], [-1, 3]]
FORMS = {
    "lists": lambda rows, device: rows,
    "tensors": lambda rows, device: [
        torch.tensor(row, dtype=torch.tensor(rows[0]).dtype, device=device) for row in rows
    ],
    "ragged": lambda rows, device: ragged.RaggedTensor(rows, device=device),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("rest_is_flat", [False, True])
def test_a_batch_equals_its_members(device, form, rest_is_flat):
    rest = [
        [*itertools.chain(*rows)] if rest_is_flat else FORMS[form](rows, device)
        for rows in (DESTS, LABELS, SCORES, AUX)
    ]
    batch = fsa.Fsa.from_arcs(FORMS[form](SOURCES, device), *rest[:3], aux_labels=rest[3])
    members = [fsa.Fsa.from_arcs(*each[:4], aux_labels=each[4]) for each in zip(SOURCES, DESTS, LABELS, SCORES, AUX)]
    assert batch.to("cpu").arcs == fsa.create_fsa_vec(members).arcs
    assert batch.aux_labels.tolist() == [8, 9, -1, -1, 3]


def test_matrices_make_a_batch_and_gradients_reach_their_scores(device):
    arcs, scores = (
        torch.tensor([[[1, 0]] * 2, [[2, 1]] * 2, [[-1, 3], [-1, 4]]], device=device),
        torch.ones(2, 2, device=device),
    )
    graphs = fsa.Fsa.from_arcs(*arcs, scores.requires_grad_())
    assert graphs.labels.tolist() == [3, -1, 4, -1]
    assert torch.autograd.grad(graphs.get_tot_scores()[1], scores)[0].tolist() == [[0, 0], [1, 1]]


def test_mistakes_in_a_batch_are_named():
    with pytest.raises(ValueError, match="dests must have as many arcs in each graph"):
        fsa.Fsa.from_arcs([[0], [0, 0]], [[0, 1], [1]], [1, -1, -1])
    with pytest.raises(IndexError, match="dests has 2 in graph 0"):
        fsa.Fsa.from_arcs([[0], [0]], [2, 2], [-1, -1], num_states=[2, 3])
    with pytest.raises(ValueError, match="a list for each of 2 graphs"):
        fsa.Fsa.from_arcs([[0], [0]], [1, 1], [1, 1], final_states=[1, 1])


def test_lists_are_taken_as_one_entry_to_an_arc():
    columns = [1, 0], [2, 1], [-1, 5]
    graph = fsa.Fsa.from_arcs(*columns, aux_labels=[-1, 8], lm_scores=[0.5, 1], names=["a", "b"], sizes=[1, 2, 3])
    assert (graph.aux_labels.tolist(), graph.lm_scores.tolist()) == ([8, -1], [1, 0.5])
    assert (graph.names, graph.sizes) == (["a", "b"], [1, 2, 3])
    assert fsa.Fsa.from_arcs(*columns, aux_labels=[[], [8, 9]]).aux_labels.tolist() == [[8, 9], []]
    with pytest.raises(ValueError, match="aux_labels needs an entry for each of 2 arcs"):
        fsa.Fsa.from_arcs(*columns, aux_labels=[8])


def test_final_states_get_their_arcs_and_a_graph_with_none_a_warning():
    graph = fsa.Fsa.from_arcs([0, 1], [1, 2], [5, 6], [1.0, 2.0], final_states=[2, 1], aux_labels=[7, 8])
    assert graph.arcs == fsa.Fsa.from_str("0 1 5 1\n1 2 6 2\n1 3 -1 0\n2 3 -1 0\n3").arcs
    assert graph.aux_labels.tolist() == [7, 8, -1, -1]
    with pytest.warns(UserWarning, match="this automaton has no path.*final_states"):
        fsa.Fsa.from_arcs([0, 1], [1, 2], [5, 6])
    with pytest.warns(UserWarning, match="graph 1 has no path"):
        fsa.Fsa.from_arcs([[0], [0]], [1, 1], [-1, 6])


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("batched", [False, True])
def test_a_graph_follows_its_parameter_through_training(device, fused, batched):
    weights = torch.nn.Parameter(torch.zeros(2, device=device))
    sources, finals = ([[1, 0]], [[1]]) if batched else ([1, 0], [1])
    graph = fsa.Fsa.from_arcs(sources, [1, 1], [2, 1], weights, final_states=finals)
    optimizer, totals = torch.optim.SGD([weights], lr=1, fused=fused and device.type == "cpu"), []
    for _ in range(3):
        optimizer.zero_grad()
        for _ in range(2):  # Gradients accumulate.
            (total := fsa.dense_tot_scores(fsa.arc_sort(graph), [torch.zeros(3, 3, device=device)])).backward()
        optimizer.step()
        totals.append(total.item())
    assert_close(totals, [0.0, -10.0, -20.0])
    assert_close(
        torch.autograd.grad(fsa.dense_tot_scores(graph, [torch.zeros(3, 3, device=device)]), graph.scores)[0].tolist(),
        [1.0, 2.0, 1.0],
    )


def test_scores_that_are_edited_or_assigned_stop_following():
    weights = torch.nn.Parameter(torch.zeros(2))
    edited, assigned, following = (fsa.Fsa.from_arcs([0, 0], [0, 1], [1, -1], weights) for _ in range(3))
    edited.scores[0], assigned.scores = 5, torch.ones(2)
    weights.data += 2
    graphs = edited, assigned, following, copy.copy(following), pickle.loads(pickle.dumps(following))
    assert [graph.scores.tolist() for graph in graphs] == [[5, 0], [1, 1], *[[2, 2]] * 3]
