"""Situations that users meet: changing and copying graphs."""

import copy

import torch

import fsa as k2
from field_cases import near, paths, right_or_refused, totals


def test_total_score_after_editing_one_score_in_place():
    """A score is overwritten between two evaluations of the same graph."""
    graph = k2.linear_fsa([[1, 2]])
    assert totals(graph, True) == [0]

    def edit_and_evaluate():
        graph.scores[0] = 5
        return totals(graph, True)

    right_or_refused(edit_and_evaluate, near([5]), r"(?i)in.?place|modif")


def test_deepcopy_of_a_module_that_holds_a_graph():
    """Model averaging deep-copies the whole module, decoding graph included."""
    model = torch.nn.Linear(2, 2)
    model.graph = k2.Fsa.from_str("0 1 3 8 -0.5\n1 2 -1 -1 -1\n2", acceptor=False)
    twin = copy.deepcopy(model)
    assert paths(twin.graph) == [((3,), -0.5 - 1)]
    assert twin.graph.aux_labels.tolist() == [8, -1]
    twin.graph.scores = torch.zeros(2)
    assert model.graph.scores.tolist() == [-0.5, -1]
