"""Situations that users meet: empty graphs and rows."""

import itertools

import fsa as k2
from field_cases import NEG_INF, near, totals


def test_best_paths_when_some_lattices_have_no_path():
    """A batch holds a graph with no states and one that never reaches its final state."""
    good = k2.Fsa.from_str("0 1 1 -2\n0 1 2 -1\n1 2 -1 -0.5\n2")
    batch = k2.create_fsa_vec([k2.Fsa.from_str(""), good, k2.Fsa.from_str("0 1 1 0\n2")])
    best = k2.shortest_path(batch, use_double_scores=True)
    assert totals(best, False) == near([NEG_INF, -1 - 0.5, NEG_INF])
    assert best.labels.tolist() == [2, -1]


def test_looping_over_ragged_rows_ends_after_the_last():
    """A for loop visits every row, empty ones included."""
    rows = [[4, 5], [], [6], []]
    assert [row.tolist() for row in itertools.islice(k2.RaggedTensor(rows), 10)] == rows
