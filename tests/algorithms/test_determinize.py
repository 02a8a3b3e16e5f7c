import pytest
import torch

import fsa
import oracle
from examples import random_fsa


@pytest.mark.parametrize("pushing", fsa.DeterminizeWeightPushingType)
@pytest.mark.parametrize("seed", range(0, 40, 10))
def test_each_label_sequence_keeps_one_path_with_the_attributes_of_its_best(device, seed, pushing):
    graphs = [random_fsa(seed + i, device, states=9, density=3, labels=(1, 2), aux=(0, 5, 6)) for i in range(10)]
    batch = fsa.create_fsa_vec(graphs)
    batch.lm_scores = batch.scores.clone()
    batch.listed = fsa.RaggedTensor(
        [[label, 9] if label > 0 else [] for label in batch.aux_labels.tolist()], device=device
    )
    result = fsa.determinize(batch, pushing)
    assert result.properties & fsa.fsa_properties.ARC_SORTED_AND_DETERMINISTIC
    for i in range(10):
        by_score = sorted(oracle.listing(batch[i], "aux_labels", "listed"), key=lambda path: path[-1])
        expected, member = sorted({path[0]: path for path in by_score}.values()), result[i]
        found = oracle.listing(member, "aux_labels", "listed")
        assert [path[:-1] for path in found] == [path[:-1] for path in expected]
        assert [path[-1] for path in found] == pytest.approx([path[-1] for path in expected], abs=1e-5)
        member.scores = member.lm_scores
        assert oracle.listing(member, "aux_labels", "listed") == expected


def test_twin_cycles_merge(device):
    text = "0 1 1 7 0\n0 2 1 8 -1\n1 1 2 0 -0.1\n1 3 3 0 0\n2 2 2 0 -0.1\n2 3 4 0 0\n3 4 -1 -1 0\n4"
    result = fsa.determinize(fsa.Fsa.from_str(text, acceptor=False).to(device))
    assert result.shape[0] == 4
    assert oracle.listing(result, "aux_labels", max_arcs=3) == [((1, 3), (7,), 0), ((1, 4), (8,), -1)]


@pytest.mark.parametrize(("loops", "cause"), [(("0 -1", "0 -2"), "scores"), (("5 0", "6 0"), "attributes")])
def test_cycles_that_differ_are_refused(device, loops, cause):
    text = "0 1 1 0\n0 2 1 0\n1 1 2 {}\n1 3 3 0\n2 2 2 {}\n2 3 4 0\n3 4 -1 -1\n4".format(*loops)
    with pytest.raises(RuntimeError, match=f"cannot determinize.*different {cause}"):
        fsa.determinize(fsa.Fsa.from_str(text, acceptor=False).to(device))


def test_an_exponential_result_is_refused():
    """The 40th label from the end is a 1, which takes 2^40 states to track."""
    lines = [
        "0 0 1",
        "0 0 2",
        "0 1 1",
        *(f"{i} {i + 1} {label}" for i in range(1, 40) for label in (1, 2)),
        "40 41 -1",
        "41",
    ]
    with pytest.raises(RuntimeError, match=r"cannot determinize: stopped at \d+ states"):
        fsa.determinize(fsa.Fsa.from_str("\n".join(lines)))


def test_deterministic_input_is_returned_and_gradients_are_refused(device):
    graph = fsa.linear_fsa([1, 2], device)
    assert fsa.determinize(graph) is graph
    graph.scores = torch.zeros(3, device=device, requires_grad=True)
    with pytest.raises(ValueError, match="not differentiable"):
        fsa.determinize(graph)


def test_determinize_stops_when_no_deterministic_equivalent_exists():
    """Two branches read the same string through loops with different scores."""
    graph = fsa.Fsa.from_str("0 1 1 0\n0 2 1 0\n1 1 2 -1\n1 3 3 0\n2 2 2 -2\n2 3 4 0\n3 4 -1 0\n4")
    with pytest.raises(RuntimeError, match=r"(?i)determini[sz]|twins"):
        fsa.determinize(graph)
