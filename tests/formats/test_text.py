import math

import pytest

import fsa
import oracle
from examples import random_fsa


@pytest.mark.parametrize("openfst", [False, True])
@pytest.mark.parametrize("seed", range(12))
def test_text_round_trips(device, seed, openfst):
    graph = random_fsa(seed, device, aux=(0, 2**24 + 1), spread=1024)
    twin = fsa.Fsa.from_str(fsa.to_str(graph, openfst), acceptor=False, openfst=openfst)
    assert oracle.listing(twin, "aux_labels") == oracle.listing(graph, "aux_labels")


def test_columns_may_be_named_ragged_infinite_or_left_out():
    graph = fsa.Fsa.from_str(
        "\ufeff0 1 1 7 8 [3 4] -Infinity\r\n\r\n1\t2\t-1 -1 0 [ ]\r\n2\r\n",
        aux_label_names=["b", "a"],
        ragged_label_names=["r"],
    )
    assert fsa.to_str(graph) == "0 1 1 8 7 [ 3 4 ] -inf\n1 2 -1 0 -1 [ ] 0\n2\n"
    assert graph.scores.tolist() == [-math.inf, 0]


def test_an_aux_label_may_be_a_whole_float_in_k2s_format():
    graph = fsa.Fsa.from_str("0 1 1 1.0 16777217.0 0.5\n1 2 -1 -1. 2e2\n2", num_aux_labels=2)
    assert (graph.aux_labels.tolist(), graph.aux_labels2.tolist()) == ([1, -1], [2**24 + 1, 200])
    assert graph.scores.tolist() == [0.5, 0]


@pytest.mark.parametrize(
    ("field", "openfst"), [("1.5", False), ("2147483648.0", False), ("inf", False), ("nan", False), ("1.0", True)]
)
def test_any_other_float_is_no_aux_label(field, openfst):
    with pytest.raises(ValueError, match=f"line 1: an aux label must be a 32-bit integer, not '{field}'"):
        fsa.Fsa.from_str(f"0 1 1 {field} 0\n1", acceptor=False, openfst=openfst)


def test_openfst_text_may_start_anywhere_and_come_in_any_order():
    graph = fsa.Fsa.from_openfst("2\t0\t5\t0.5\r\n1\r\n0\t1\t6\r\n0\t1.5\r\n2 3 7\n3 Infinity\n")
    assert oracle.listing(graph) == [((5,), -2), ((5, 6), -0.5)]


def test_a_description_is_k2s():
    graph = fsa.linear_fst([3], [8])
    graph.note = "x"
    assert str(graph) == (
        'k2.Fsa: 0 1 3 8 0\n1 2 -1 -1 0\n2\nproperties_str = "Valid|Nonempty|TopSorted|TopSortedAndAcyclic|ArcSorted|'
        'ArcSortedAndDeterministic|EpsilonFree|MaybeAccessible|MaybeCoaccessible".\n'
        "aux_labels: tensor([ 8, -1], dtype=torch.int32)\nnote: x"
    )


@pytest.mark.parametrize(
    ("text", "openfst", "cause"),
    [
        ("0 1 x 0\n1", False, "line 1: the label must be a 32-bit integer, not 'x'"),
        ("0 1 4294967297\n1", False, "line 1: the label"),
        ("0 1 -2\n1", False, "line 1: a label cannot be below -1"),
        ("0 1 -1 nan\n1", False, "line 1: the score must be a number"),
        ("0 1 -1 0,5\n1", False, "line 1: the score must be a number, not '0,5'"),
        ("0 1 -1 -1 0.5\n1", False, "line 1.*acceptor=False"),
        ("0 1 -1 1e50\n1", False, "line 1: '1e50' overflows"),
        ("0 1\n1", False, "line 1: the label is missing"),
        ("0 1 1\n1 2 -1", False, "line 2.*final state"),
        ("0 1 1\n1", False, "line 2.*label -1"),
        ("0 1 -1\n2", False, "line 2.*enter state 1"),
        ("0 1 -1\n1\n1", False, "line 3: nothing may follow"),
        ("1 2 -1\n\n0 1 1\n2", False, "line 3.*order of their source"),
        ("0", False, "line 1.*final state"),
        ("-1 1 -1\n1", False, "line 1.*negative"),
        ("0 2000000000 -1\n2000000000", False, "line 1.*too high"),
        ("0 1 2.75 3\n1", True, "line 1.*'2.75'"),
        ("0 1 -1\n1", True, "line 1.*no label -1"),
        ("0 1 " + "\u5c71" * 99, True, "line 1.*\u5c71\\.\\.\\."),
    ],
)
def test_malformed_text_names_the_line_and_the_cause(text, openfst, cause):
    with pytest.raises(ValueError, match=cause):
        fsa.Fsa.from_str(text, openfst=openfst)


def test_an_omitted_cost_prints_as_a_cost_of_zero_does():
    for text in ("0 1 2 3\n1", "0 1 2 3 0\n1 0"):
        graph = fsa.Fsa.from_openfst(text, acceptor=False)
        assert fsa.to_str(graph) == "0 1 2 3 -0\n1 2 -1 -1 -0\n2\n"
        assert fsa.to_str(graph, openfst=True) == "0 1 2 3 0\n1 0\n"
        assert graph.arcs == fsa.linear_fsa([2]).arcs


def test_openfst_text_with_crlf_nonzero_start_and_two_finals():
    """Tabs, CRLF, a start state other than 0, omitted costs and two final states."""
    text = "2\t0\t5\t0.5\r\n0\t1\t6\r\n0\t1.5\r\n1\r\n"
    assert oracle.listing(fsa.Fsa.from_openfst(text)) == [((5,), -(0.5 + 1.5)), ((5, 6), -0.5)]


def test_openfst_text_with_infinity_final_cost():
    """A dead-end state is printed with final cost Infinity, meaning it is not final."""
    text = "0\t1\t3\t0.5\n0\t2\t4\t0.25\n1\t1\n2\tInfinity\n"
    assert oracle.listing(fsa.Fsa.from_openfst(text)) == [((3,), -(0.5 + 1))]


def test_openfst_text_with_fractional_label_is_refused():
    """A faulty export left a cost in the label column."""
    with pytest.raises(ValueError, match=r"(?i)2\.75|label|integer"):
        fsa.Fsa.from_openfst("0 1 4 4 0.5\n1 2 2.75 3\n2\n", acceptor=False)
