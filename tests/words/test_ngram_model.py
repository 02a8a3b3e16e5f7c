import copy
import pickle
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

import fsa
from ngram_oracle import arpa_text, random_ngrams, random_sentences, word_score, word_scores

FILES = Path(__file__).parents[1] / "formats" / "lm"


def model_of(ngrams, order, tmp_path):
    (tmp_path / "lm").write_text(arpa_text(ngrams, order), encoding="utf-8")
    return fsa.load_lm(tmp_path / "lm")


@pytest.mark.parametrize("order", range(1, 8))
@pytest.mark.parametrize("seed", range(4))
def test_sentences_score_as_backing_off_does(device, tmp_path, order, seed):
    ngrams = random_ngrams(seed, order, unknown=seed % 2, prefixes=seed < 2)
    lm, sentences = model_of(ngrams, order, tmp_path).to(device), random_sentences(seed, ngrams)
    for bos, eos in [(True, True), (False, False)]:
        expected = [word_scores(ngrams, words, bos, eos) for words in sentences]
        found = lm.word_scores(sentences, bos=bos, eos=eos).tolist()
        assert found == [pytest.approx(row, abs=1e-4) for row in expected]
        totals = lm.score(map(" ".join, sentences), bos=bos, eos=eos)
        assert totals.tolist() == pytest.approx(list(map(sum, expected)), abs=1e-4)


@pytest.mark.kernels
@pytest.mark.parametrize("name", ["model.arpa", "probing.bin"])
def test_states_advance_and_score_every_next_word(device, name):
    ngrams, lm = random_ngrams(0, 4, size=150), fsa.load_lm(FILES / name).to(device)
    rows = [words[:3] for words in random_sentences(1, ngrams) if len(words) >= 3]
    states = lm.start_state()
    for words in zip(*rows):
        _, states = lm.advance(states, lm.ids(words))
    histories = [["<s>", *(word.replace("zebra", "<unk>") for word in words)] for words in rows]
    expected = [[word_score(ngrams, history, word) for word in lm.vocabulary] for history in histories]
    assert_close(lm.next_scores(states).cpu(), torch.tensor(expected))
    scores, after = lm.advance(states[:, None], torch.arange(len(lm.vocabulary), device=device))
    assert_close(scores.cpu(), torch.tensor(expected))
    assert after.shape == (*scores.shape, states.shape[1])


@pytest.mark.parametrize("name", ["model.arpa", "probing.bin"])
def test_histories_that_end_alike_share_a_state(name):
    lm = fsa.load_lm(FILES / name)
    states = lm.start_state().expand(2, -1)
    for words in [["a", "b"], ["d", "d"], ["a", "a"], ["e", "e"]]:
        states = lm.advance(states, lm.ids(words))[1]
    assert torch.equal(states[0], states[1])


def test_a_model_with_no_end_mark_ends_for_free(tmp_path):
    with pytest.warns(UserWarning, match="no </s>"):
        lm = model_of({("<s>",): (-99, -1), ("a",): (-1, -1), ("a", "a"): (-0.5, 0)}, 2, tmp_path)
    assert lm.score(["a a", ""]).tolist() == pytest.approx([-2.5 * 2.302585, 0])


def test_empty_batches_give_empty_results():
    lm = fsa.load_lm(FILES / "model.arpa")
    assert lm.score([]).shape == (0,)
    assert lm.score([""], eos=False).tolist() == [0]
    assert lm.next_scores(lm.start_state().expand(0, -1)).shape == (0, len(lm.vocabulary))
    assert lm.advance(lm.start_state().expand(0, -1), lm.ids([]))[1].shape == (0, 1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda lm: lm.score("a b"), "sentences must be a list"),
        (lambda lm: lm.score([[1, 2]]), "sentences must be strings"),
        (lambda lm: lm.ids("a"), "not one string"),
        (lambda lm: lm.advance(lm.start_state(), torch.tensor([11])), r"words\[0\] is 11"),
        (lambda lm: lm.advance(lm.start_state(), torch.tensor([1.0])), "words must be int32 or int64"),
        (lambda lm: lm.advance(lm.start_state().expand(2, -1), lm.ids(["a"] * 3)), "do not broadcast"),
        (lambda lm: lm.next_scores(torch.zeros(2, 11, dtype=torch.int32)), "states must come from this model"),
    ],
)
def test_a_mistaken_argument_is_named(call, message):
    with pytest.raises((TypeError, ValueError, IndexError), match=message):
        call(fsa.load_lm(FILES / "model.arpa"))


@pytest.mark.parametrize("name", ["model.arpa", "version-1.lm", "probing.bin"])
def test_pickles_and_copies_score_alike(name):
    lm, sentences = fsa.load_lm(FILES / name), ["a b ab", "d zebra"]
    for other in (pickle.loads(pickle.dumps(lm)), copy.deepcopy(lm)):
        assert (other.vocabulary, other.counts) == (lm.vocabulary, lm.counts)
        assert torch.equal(other.score(sentences), lm.score(sentences))
