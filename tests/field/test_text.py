"""Situations that users meet: text as people really save it."""

import pytest

import fsa as k2
from field_cases import REFUSALS, near, paths, totals


def test_openfst_text_with_crlf_nonzero_start_and_two_finals():
    """Tabs, CRLF, a start state other than 0, omitted costs and two final states."""
    text = "2\t0\t5\t0.5\r\n0\t1\t6\r\n0\t1.5\r\n1\r\n"
    assert paths(k2.Fsa.from_openfst(text)) == [((5,), -(0.5 + 1.5)), ((5, 6), -0.5)]


def test_openfst_text_with_infinity_final_cost():
    """A dead-end state is printed with final cost Infinity, meaning it is not final."""
    text = "0\t1\t3\t0.5\n0\t2\t4\t0.25\n1\t1\n2\tInfinity\n"
    assert paths(k2.Fsa.from_openfst(text)) == [((3,), -(0.5 + 1))]


def test_openfst_text_with_fractional_label_is_refused():
    """A faulty export left a cost in the label column."""
    with pytest.raises(REFUSALS, match=r"(?i)2\.75|label|integer"):
        k2.Fsa.from_openfst("0 1 4 4 0.5\n1 2 2.75 3\n2\n", acceptor=False)


def test_symbol_table_with_ideographic_space_token():
    """A character vocabulary holds U+3000; only space and tab separate the fields."""
    table = k2.SymbolTable.from_str("<blk> 0\n\u5c71 1\n\u3000 2\n\u5ddd\t3\n")
    assert [table[i] for i in range(4)] == ["<blk>", "\u5c71", "\u3000", "\u5ddd"]


def test_backoff_language_model_scores_sentences():
    """A bigram model with back-off arcs (label 3), some without a cost, scores word strings."""
    lm = k2.Fsa.from_openfst(
        "1\t2\t1\t1\t0.25\n1\t0\t3\t0\t1\n"
        "0\t2\t1\t1\t1.25\n0\t3\t2\t2\t1.75\n0\t2.5\n"
        "2\t3\t2\t2\t0.5\n2\t0\t3\t0\t0.75\n3\t0\t3\t0\n\n",
        acceptor=False,
    )
    labels = lm.labels.clone()
    labels[labels == 3] = 0
    lm.labels = labels
    lm = k2.arc_sort(lm)
    for words, cost in [([1, 2], 0.25 + 0.5 + 2.5), ([2, 1], 1 + 1.75 + 1.25 + 0.75 + 2.5)]:
        scored = k2.top_sort(k2.connect(k2.intersect(lm, k2.linear_fsa(words))))
        assert totals(scored, False) == near([-cost])
