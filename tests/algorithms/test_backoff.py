import itertools
import math

import pytest
import torch

import fsa
import oracle
from examples import ARPA, from_text


@pytest.mark.parametrize("backoff_label", [0, 9])
def test_a_language_model_backs_off_only_where_it_must(device, tmp_path, backoff_label):
    arpa = ARPA.replace("-0.3\ta ab", "-3.0\ta ab")  # Now backing off would score better.
    (tmp_path / "lm").write_text(arpa)
    fields = [line.split("\t") for line in arpa.splitlines() if "\t" in line]
    ngrams = {tuple(words.split()): (float(score), float(*rest or [0])) for score, words, *rest in fields}
    words = fsa.SymbolTable.from_str("a 1\nab 2\ncab 3\nzoo 4")
    grammar = fsa.grammar_fsa(fsa.read_arpa(tmp_path / "lm"), words, backoff_label).to(device)
    grammar.lm_scores = grammar.scores.clone().requires_grad_()
    sentences = [each for size in range(4) for each in itertools.product(words.ids[1:], repeat=size)]
    with_epsilons = [[label for word in sentence for label in (0, word)] for sentence in sentences]
    expected = [math.log(10) * oracle.sentence_score(ngrams, 3, [words[i] for i in each]) for each in sentences]

    chains = fsa.linear_fst(with_epsilons, with_epsilons).to(device)
    for operation in (fsa.intersect, fsa.compose):
        scored = operation(chains, grammar, backoff_label=backoff_label)
        assert scored.get_tot_scores(True, True).tolist() == pytest.approx(expected, abs=1e-4)
        assert torch.equal(scored.lm_scores, scored.scores)
        (uses,) = torch.autograd.grad(scored.lm_scores.sum(), grammar.lm_scores)
        assert (uses * grammar.scores).sum().item() == pytest.approx(sum(expected), rel=1e-5)


@pytest.mark.parametrize(
    ("labels", "text", "cause"),
    [
        ([1], "0 1 9;1 0 9;1 2 -1;2", "form a cycle"),
        ([1], "0 1 9;0 1 9;1 2 -1;2", "state 0 has more than one"),
        ([9], "0 1 9;1 2 -1;2", "the first input has the back-off label"),
    ],
)
def test_backing_off_that_makes_no_sense_is_refused(labels, text, cause):
    with pytest.raises(ValueError, match=cause):
        fsa.intersect(fsa.linear_fsa(labels), from_text(text), backoff_label=9)


def test_backoff_language_model_scores_sentences():
    """A bigram model with back-off arcs (label 3), some without a cost, scores word strings."""
    lm = fsa.Fsa.from_openfst(
        "1\t2\t1\t1\t0.25\n1\t0\t3\t0\t1\n"
        "0\t2\t1\t1\t1.25\n0\t3\t2\t2\t1.75\n0\t2.5\n"
        "2\t3\t2\t2\t0.5\n2\t0\t3\t0\t0.75\n3\t0\t3\t0\n\n",
        acceptor=False,
    )
    labels = lm.labels.clone()
    labels[labels == 3] = 0
    lm.labels = labels
    lm = fsa.arc_sort(lm)
    for words, cost in [([1, 2], 0.25 + 0.5 + 2.5), ([2, 1], 1 + 1.75 + 1.25 + 0.75 + 2.5)]:
        scored = fsa.top_sort(fsa.connect(fsa.intersect(lm, fsa.linear_fsa(words))))
        assert scored.get_tot_scores(log_semiring=False).tolist() == pytest.approx([-cost])
