import math

import pytest
import torch
from torch.testing import assert_close

import fsa
import oracle
from examples import dense, random_frames, random_fsa

REFERENCES = [[1, 2], [], [2]]


def lattices_of(log_probs):
    return fsa.intersect_dense(fsa.ctc_topo(2, device=log_probs.device), dense(log_probs, [3, 2, 1]), 1e3)


def word_lattices(device, ragged):
    lattices = fsa.create_fsa_vec([random_fsa(seed, device, labels=(0, 1, 2), aux=(0, 4, 5)) for seed in range(10)])
    lattices.lm_scores = lattices.scores / 2
    return lattices.convert_attr_to_ragged_("aux_labels") if ragged else lattices


def best_by_words(lattice):
    return {words: score for score, words in sorted((s, w) for _, w, s in oracle.listing(lattice, "aux_labels"))}


def by_words(nbest):
    return [
        dict(zip(map(tuple, words), scores))
        for words, scores in zip(nbest.words().tolist(), nbest.total_scores().tolist())
    ]


@pytest.mark.parametrize("ragged", [False, True])
def test_sampling_and_intersecting_find_the_best_path_of_each_word_sequence(device, ragged):
    lattices = word_lattices(device, ragged)
    scores, expected = lattices.scores.clone(), [best_by_words(lattice) for lattice in lattices]
    sampled = fsa.Nbest.from_lattice(lattices, 2000, nbest_scale=0.0)
    assert torch.equal(lattices.scores, scores)
    assert torch.equal(sampled.fsa.scores, scores[sampled.kept_path.values])
    assert by_words(sampled.intersect(lattices)) == by_words(fsa.Nbest.best(lattices, 1000)) == expected
    assert str(sampled) == f"Nbest(num_seqs:10, num_fsas:{sum(map(len, expected))})"
    assert_close(2 * sampled.total_scores("lm_scores").values, sampled.total_scores().values)


def test_the_top_k_repeat_the_last_of_a_short_list(device):
    lattices = word_lattices(device, ragged=False)
    top = fsa.Nbest.from_lattice(lattices, 2000, nbest_scale=0.0).intersect(lattices).top_k(4)
    for lattice, found in zip(lattices, top.total_scores().tolist()):
        scores = sorted(best_by_words(lattice).values(), reverse=True) or [-math.inf]
        assert found == [*scores, *scores[-1:] * 4][:4]


def test_mwer_weighs_each_hypothesis_by_its_share_of_the_list(device):
    log_probs = random_frames(0, 3, 3, 3, device=device).double().requires_grad_()
    lattices = lattices_of(log_probs)
    nbest = fsa.Nbest.from_lattice(lattices, 500, nbest_scale=0.0)
    errors = [[oracle.edit_distance(ref, hyp) for hyp in hyps] for ref, hyps in zip(REFERENCES, nbest.words().tolist())]
    expected = [(scores / 2).softmax(0) * scores.new_tensor(row) for scores, row in zip(nbest.total_scores(), errors)]
    losses = fsa.MWERLoss(temperature=2, reduction="none")(lattices, REFERENCES, 0.0, 500)
    assert_close(list(losses), expected)
    assert_close(fsa.mwer_loss(lattices, REFERENCES, 0.0, 500, 2, reduction="mean"), torch.cat(expected).mean())
    assert torch.autograd.gradcheck(lambda x: fsa.mwer_loss(lattices_of(x), REFERENCES, 0.0, 50), log_probs)


def test_expected_frame_errors_equal_those_of_independent_frames(device):
    log_probs = random_frames(1, 3, 3, 3, device=device).double().requires_grad_()
    alignments = [[1, 0, 2], [0, 0], [2]]
    expected = [
        sum(1 - log_probs[i, t].softmax(0)[label] for t, label in enumerate(row)) for i, row in enumerate(alignments)
    ]
    assert_close(fsa.expected_error_loss(lattices_of(log_probs), alignments, reduction="none"), torch.stack(expected))
    assert torch.autograd.gradcheck(  # A GPU adds in any order.
        lambda x: fsa.expected_error_loss(lattices_of(x), alignments), log_probs, nondet_tol=1e-12
    )
    with pytest.raises(ValueError, match=r"alignments\[1\] has 3 labels"):
        fsa.expected_error_loss(lattices_of(log_probs), [[1, 0, 2], [0, 0, 0], [2]])


def test_a_lattice_with_no_path_adds_nothing(device):
    lattices = fsa.create_fsa_vec([fsa.Fsa.from_str("", acceptor=False), fsa.linear_fst([1], [3])]).to(device)
    assert fsa.mwer_loss(lattices, [[1], [4, 4]]).item() == 2
    assert fsa.expected_error_loss(lattices, [[1], [2]], reduction="none").tolist() == [0, 1]


def test_references_may_be_a_tensor_and_wrong_arguments_are_named(device):
    lattices = fsa.create_fsa_vec([lattices_of(torch.zeros(3, 3, 3, device=device))[1]])
    assert fsa.expected_error_loss(lattices, torch.tensor([[1, 2]])).item() == pytest.approx(4 / 3)
    with pytest.raises(ValueError, match="'scores' must be a tensor with one integer"):
        fsa.expected_error_loss(lattices, [[1, 2]], attribute="scores")
    with pytest.raises(TypeError, match="ref_texts must be"):
        fsa.mwer_loss(lattices, None)
    with pytest.raises(TypeError, match="lattice must be"):
        fsa.Nbest.from_lattice(None, 2)
