import random

import pytest
import torch

import fsa
import oracle
from examples import dense, from_text, ints, random_frames, random_rows, same


def test_arcs_may_be_given_in_any_order_with_gradients_and_attributes(device):
    scores = torch.tensor([3.0, 1.0, 2.0], device=device, requires_grad=True)
    words = fsa.RaggedTensor([[], [7, 8], [9]]).to(device)
    graph = fsa.Fsa.from_arcs(
        [1, 0, 0], [2, 1, 1], torch.tensor([-1, 5, 4], device=device), scores, aux_labels=words, name="g"
    )
    assert same(graph, from_text("0 1 5 1;0 1 4 2;1 2 -1 3;2"))
    assert (graph.aux_labels.tolist(), graph.name) == ([[7, 8], [9], []], "g")
    graph.get_tot_scores(True, False).backward()
    assert scores.grad.tolist() == [1, 0, 1]
    assert fsa.Fsa.from_arcs([], [], []).shape == (0, None)


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        (([0], [1, 2], [1]), "of one length"),
        (([0], [-1], [1]), r"dests\[0\] is -1"),
        (([0, 0], [1, 1], [1, -1]), "the label must be -1"),
        (([0, 1], [1, 0], [-1, 1]), "leaves the final state"),
        (([0], [1], [-1], [1.0, 2.0]), "scores needs an entry"),
        (([0], [2**30], [-1]), "too many"),
        (([0], [1.5], [-1]), "dests must be an int32"),
    ],
)
def test_columns_that_make_no_automaton_are_refused(columns, cause):
    with pytest.raises((ValueError, IndexError, TypeError), match=cause):
        fsa.Fsa.from_arcs(*columns)


def test_alignments_spell_both_sides_in_the_fewest_edits(device):
    rng = random.Random(0)
    refs, hyps = ([random_rows(rng, 1, lambda: rng.randint(1, 3), 6) for _ in range(count)] for count in (5, 30))
    hyp_graphs, to_ref = fsa.levenshtein_graph(hyps, device=device), [i % 5 for i in range(30)]
    for _ in range(2):  # The first call renames an attribute of the hypotheses.
        alignments = fsa.levenshtein_alignment(
            fsa.levenshtein_graph(refs, device=device), hyp_graphs, ints(to_ref, device)
        )
    for alignment, hyp, ref in zip(alignments, hyps, (refs[i] for i in to_ref)):
        ((_, ref_labels, hyp_labels, score),) = oracle.listing(alignment, "ref_labels", "hyp_labels")
        assert (list(ref_labels), list(hyp_labels)) == (ref, hyp)
        assert (
            -score
            == pytest.approx(oracle.edit_distance(ref, hyp))
            == (alignment.ref_labels != alignment.hyp_labels).sum().item()
        )


def test_chains_lose_their_epsilons_and_gain_loops(device):
    chains = fsa.linear_fst([[0, 1, 0], []], [[3, 4, 5], []]).to(device)
    texts = ["0 0 0 [ ] 0\n0 1 1 [ 3 4 ] 0\n1 1 0 [ ] 0\n1 2 -1 [ 5 ] 0\n2\n", "0 0 0 [ ] 0\n0 1 -1 [ ] 0\n1\n"]
    assert [fsa.to_str(each) for each in fsa.linear_fst_with_self_loops(chains)] == texts
    assert fsa.to_str(fsa.linear_fsa_with_self_loops(chains[0])) == "0 0 0 0\n0 1 1 0\n1 1 0 0\n1 2 -1 0\n2\n"
    with pytest.raises(ValueError, match="must be linear"):
        fsa.linear_fsa_with_self_loops(fsa.trivial_graph(2, device))


def test_linear_fst_with_self_loops_keeps_scores(device):
    path = fsa.Fsa.from_str("0 1 1 10 -0.5\n1 2 0 20 -1\n2 3 -1 -1 -2\n3", acceptor=False).to(device)
    assert fsa.linear_fst_with_self_loops(path).scores.tolist() == [0, -0.5, 0, -3]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("seed", range(5))
def test_an_epsilons_score_and_gradient_go_to_the_next_arc_that_stays(device, seed, dtype):
    torch.manual_seed(seed)
    rows = [torch.randint(3, (size,)).tolist() for size in (7, 0, 1, 12)]
    chains = fsa.index_fsa(fsa.linear_fst(rows, rows), torch.tensor([-1, 0, 1, 2, 3])).to(device)
    chains.scores = scores = torch.randn(chains.num_arcs, dtype=dtype).to(device).requires_grad_()
    expected, begin = [scores.new_zeros(())] * 2, 0  # As in k2, the empty automaton becomes the empty sequence.
    for end in chains.labels.nonzero().flatten().tolist():
        expected += [scores.new_zeros(()), scores[begin : end + 1].sum()]
        begin = end + 1
    outputs = [fsa.linear_fst_with_self_loops(chains).scores, torch.stack(expected)]
    torch.testing.assert_close(*outputs)
    torch.testing.assert_close(*(torch.autograd.grad(each.square().sum(), scores) for each in outputs))


def test_the_trivial_graph_copies_every_token(device):
    assert fsa.to_str(fsa.trivial_graph(2, device)) == "0 0 1 1 0\n0 0 2 2 0\n0 1 -1 -1 0\n1\n"


def test_frames_as_automata_sum_as_their_rows_do(device):
    log_probs = random_frames(0, 3, 4, 5, device=device).requires_grad_()
    found = fsa.convert_dense_to_fsa_vec(dense(log_probs, [4, 0, 2])).get_tot_scores(False, True)
    expected = torch.stack([rows[:size].logsumexp(1).sum() for rows, size in zip(log_probs, [4, 0, 2])])
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(each.sum(), log_probs) for each in (found, expected)))


@pytest.mark.parametrize("acyclic", [False, True])
def test_random_automata_keep_within_their_bounds(acyclic):
    torch.manual_seed(0)
    graphs = fsa.random_fsa_vec(20, 30, acyclic, max_symbol=3, min_num_arcs=2, max_num_arcs=9)
    assert 20 <= len(graphs) <= 30 and all(2 <= graph.num_arcs <= 9 for graph in graphs)
    assert set(graphs.labels.tolist()) == {-1, 0, 1, 2, 3}
    assert bool(graphs.properties & fsa.fsa_properties.TOPSORTED_AND_ACYCLIC) == acyclic


def test_random_automata_stay_near_their_lower_bound_as_in_k2():
    torch.manual_seed(0)
    sizes = [graph.num_arcs for graph in fsa.random_fsa_vec(50, 50, min_num_arcs=50, max_num_arcs=500)]
    assert 50 <= min(sizes) < 55 and 65 < max(sizes) < 150


def test_no_sequences_make_no_levenshtein_graphs(device):
    graphs = fsa.levenshtein_graph([], device=device)
    assert len(graphs) == 0 and len(fsa.levenshtein_alignment(graphs, graphs, ints([], device))) == 0
