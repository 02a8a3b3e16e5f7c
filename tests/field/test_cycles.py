"""Situations that users meet: cycles and epsilons."""

import math

import pytest

import fsa as k2
from field_cases import REFUSALS, deadline, near, right_or_refused, totals


def test_connect_removes_a_dead_end_cycle():
    """States 2 and 3 feed each other and never reach the final state."""
    graph = k2.connect(k2.Fsa.from_str("0 1 1 -1\n1 2 2 0\n1 4 -1 -2\n2 3 3 0\n3 2 4 0\n4"))
    assert graph.labels.tolist() == [1, -1]
    assert totals(graph, True) == near([-1 - 2])


def test_total_score_of_a_graph_with_a_self_loop():
    """A loop of probability 1/4 gives a geometric series."""
    graph = k2.Fsa.from_str(f"0 1 1 -1\n1 1 2 {math.log(0.25)}\n1 2 -1 0\n2")
    right_or_refused(
        lambda: totals(graph, True),
        near([-1 - math.log(1 - 0.25)]),
        r"(?i)cycl|loop|top.?sort|topolog",
    )


def test_determinize_stops_when_no_deterministic_equivalent_exists():
    """Two branches read the same string through loops with different scores."""
    graph = k2.Fsa.from_str("0 1 1 0\n0 2 1 0\n1 1 2 -1\n1 3 3 0\n2 2 2 -2\n2 3 4 0\n3 4 -1 0\n4")
    with deadline(15), pytest.raises(REFUSALS, match=r"(?i)determini[sz]|twins"):
        k2.determinize(graph)


def test_intersect_counts_a_path_once_when_both_sides_have_epsilons():
    """Each input has one path, starting with an epsilon, so the total is the sum of the two."""
    a = k2.Fsa.from_str("0 1 0 -1\n1 2 7 -0.5\n2 3 -1 0\n3")
    b = k2.Fsa.from_str("0 1 0 -2\n1 2 7 -0.25\n2 3 -1 0\n3")
    both = k2.top_sort(k2.connect(k2.intersect(a, b)))
    assert totals(both, True) == near([-1 - 0.5 - 2 - 0.25])
