import math
from pathlib import Path

import pytest
import torch

import fsa
from ngram_oracle import kneser_ney, parsed_arpa, random_text, word_score, word_scores

pytestmark = pytest.mark.filterwarnings("ignore:too few n-grams")

FILES = Path(__file__).parents[1] / "formats" / "lm"


@pytest.fixture
def listed(tmp_path):
    def listed(lm):
        fsa.save_lm(lm, tmp_path / "listed.arpa")
        return parsed_arpa((tmp_path / "listed.arpa").read_text(encoding="utf-8"))

    return listed


def assert_same(found, expected):
    assert found.keys() == expected.keys()
    assert max(abs(a - b) for key in found for a, b in zip(found[key], expected[key])) < 1e-5


def assert_sums_to_one(lm):
    every_state = torch.arange(1 + sum(lm.counts[:-1]))[:, None]
    assert (lm.next_scores(every_state).exp().sum(1) - 1).abs().max() < 1e-5


@pytest.mark.parametrize("order", range(1, 7))
@pytest.mark.parametrize("prune", [(0,), (0, 1), (0, 0, 1, 3), (2,)], ids=str)
def test_a_trained_model_equals_a_plain_implementations(listed, order, prune):
    text, prune = random_text(order), prune[:order]
    lm = fsa.train_lm(text, order, prune=prune)
    assert_same(listed(lm), kneser_ney(text, order, prune))
    assert_sums_to_one(lm)


@pytest.mark.parametrize("text", [["a"], ["a a a a a a"], ["a <unk> b", "<unk>"], ["a b", "a b", "a b"]], ids=str)
def test_a_tiny_text_gives_a_sound_model_and_a_warning(listed, text):
    with pytest.warns(UserWarning, match="too few n-grams"):
        lm = fsa.train_lm(text, 5)
    assert_same(listed(lm), kneser_ney(map(str.split, text), 5))
    assert_sums_to_one(lm)


def test_the_form_of_a_text_makes_no_difference(listed, tmp_path):
    text = random_text(0, 50)
    expected = listed(fsa.train_lm(text, 3))
    for form in ("{}\n", "<s> {} </s>\r\n\r\n", "<S>\t{} </S>\r"):
        for space in " \t\u00a0\u3000":
            lines = [form.format(space.join(words)) for words in text]
            (tmp_path / "text").write_bytes("".join(lines).encode("utf-8-sig"))
            assert listed(fsa.train_lm(tmp_path / "text", 3)) == listed(fsa.train_lm(iter(lines), 3)) == expected


def test_a_model_over_tokens_is_that_of_the_spelled_text(listed):
    lexicon = fsa.Lexicon((), ["<blk>", "|", "a", "b", "c", "<sil>"])
    with pytest.warns(UserWarning, match="1 of 4 words cannot be spelled in the tokens, such as 'a9'"):
        lm = fsa.train_lm(["AB ca", "a9 b"], 3, lexicon=lexicon)
    assert_same(listed(lm), kneser_ney([[*"ab|ca|"], ["<unk>", *"|b|"]], 3))
    unseen = fsa.train_lm(["ab"], 2, lexicon=lexicon)
    assert unseen.vocabulary[3:] == [*"|abc"]
    assert_sums_to_one(unseen)
    assert fsa.perplexity(lm, ["cab"], lexicon=lexicon) == fsa.perplexity(lm, ["c a b |"])


def test_tokens_in_nemos_code_are_kept_though_two_are_unicode_spaces(tmp_path):
    sentences = [[(7 * i + 3 * j) % 70 for j in range(9)] for i in range(40)]
    coded, numbered = ([list(map(form, row)) for row in sentences] for form in (lambda i: chr(100 + i), str))
    assert {"\x85", "\xa0"} <= {word for row in coded for word in row}
    (tmp_path / "text").write_text("".join(" ".join(row) + "\n" for row in coded), encoding="utf-8")
    fsa.save_lm(fsa.train_lm(tmp_path / "text", 3), tmp_path / "lm.arpa")
    expected = fsa.train_lm(numbered, 3).score(numbered).tolist()
    assert fsa.load_lm(tmp_path / "lm.arpa").score(coded).tolist() == pytest.approx(expected, abs=1e-4)


def loss_of_dropping(ngrams, key, words):
    """The relative entropy of the model without one n-gram, summed over every word."""
    history = key[:-1]
    old, shorter = (
        {word: math.exp(word_score(ngrams, each, word)) for word in words} for each in (history, history[1:])
    )
    backed_off = [word for word in words if (*history, word) not in ngrams or word == key[-1]]
    weight = sum(old[word] for word in backed_off) / sum(shorter[word] for word in backed_off)
    steps = [word_score(ngrams, history[:i], word.replace("<s>", "</s>")) for i, word in enumerate(history)]
    return math.exp(sum(steps)) * sum(old[word] * math.log(old[word] / (weight * shorter[word])) for word in backed_off)


@pytest.mark.parametrize("threshold", [3e-4, 2e-3, 1.0])
@pytest.mark.parametrize("order", [2, 4])
def test_pruning_drops_the_ngrams_that_matter_least(listed, order, threshold):
    lm = fsa.train_lm(random_text(1, 60, 15), order)
    ngrams, pruned = listed(lm), fsa.prune_lm(lm, threshold)
    words = [word for word in lm.vocabulary if word != "<s>"]
    needed = [key for key in ngrams if len(key) == 1 or math.expm1(loss_of_dropping(ngrams, key, words)) >= threshold]
    expected = {key[:length] for key in needed for length in range(1, len(key) + 1)}
    assert {key: score for key, (score, _) in listed(pruned).items()} == {key: ngrams[key][0] for key in expected}
    assert sum(pruned.counts) == len(expected) < len(ngrams)
    assert_sums_to_one(pruned)
    sentences = random_text(2, 30, 15)
    scores = [sum(word_scores(kept, each)) for kept in [listed(pruned)] for each in sentences]
    assert pruned.score(sentences).tolist() == pytest.approx(scores, abs=1e-4)


@pytest.mark.parametrize("order", [1, 2, 3, 9])
def test_a_lower_order_drops_the_longer_ngrams(device, order):
    text, sentences = random_text(0), random_text(1, 30)
    expected = {
        key: (score, backoff * (len(key) < order))
        for key, (score, backoff) in kneser_ney(text, 4).items()
        if len(key) <= order
    }
    lm = fsa.prune_lm(fsa.train_lm(text, 4).to(device), max_order=order)
    assert (lm.order, lm.device) == (min(order, 4), device)
    assert lm.score(sentences).tolist() == pytest.approx([sum(word_scores(expected, each)) for each in sentences])


def test_perplexity_is_that_of_the_definition(device, monkeypatch):
    monkeypatch.setattr("fsa.words.ngrams.evaluation._SENTENCES_IN_A_BLOCK", 7)
    text, sentences = random_text(0, 100), [*random_text(1, 30), ["<unk>"]]
    ngrams = kneser_ney(text, 3)
    scored = [pair for words in sentences for pair in zip([*words, "</s>"], word_scores(ngrams, words))]
    known = [score for word, score in scored if (word,) in ngrams and word != "<unk>"]
    found, total = fsa.perplexity(fsa.train_lm(text, 3).to(device), sentences), sum(score for _, score in scored)
    assert (found.sentences, found.words, found.unknown_words) == (31, len(scored) - 31, len(scored) - len(known))
    expected = total, math.exp(-total / len(scored)), math.exp(-sum(known) / len(known))
    assert (found.log_prob, found.overall, found.known) == pytest.approx(expected, rel=1e-5)


def test_a_text_that_the_model_mostly_lacks_is_remarked_on():
    with pytest.warns(UserWarning, match="lacks 2 of the text's 3 words; is it in another letter case"):
        fsa.perplexity(fsa.load_lm(FILES / "probing.bin"), ["A B a"])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fsa.train_lm(["a"], 0), "order must be from 1 to 255"),
        (lambda: fsa.train_lm(["a"], 2, prune=[1, 0]), "prune takes up to 2 counts"),
        (lambda: fsa.train_lm(["a"], 2, prune=[0, 0, 0]), "prune takes up to 2 counts"),
        (lambda: fsa.train_lm(["a"], 2, prune=[-1]), "prune must be 0 or more"),
        (lambda: fsa.train_lm(["a"], 2, prune=[10**20]), "prune leaves no word"),
        (lambda: fsa.train_lm([" "], 2), "text: it has no sentences"),
        (lambda: fsa.train_lm([[1]], 2), "text must be"),
        (lambda: fsa.train_lm(["a", "a </s> b"], 2), "text: line 2: '</s>' stands within a sentence"),
        (lambda: fsa.train_lm(["a\u00a0</s>"], 2), "ordinary spaces"),
        (lambda: fsa.train_lm(["a\0b\0"], 2), "not UTF-8"),
        (lambda: fsa.train_lm(["x"], 2, lexicon=fsa.Lexicon((), ["<blk>", "a"])), "none of its words"),
        (lambda: fsa.prune_lm(fsa.train_lm(["a"], 2), math.nan), "threshold must be"),
        (lambda: fsa.prune_lm(fsa.train_lm(["a"], 2), max_order=0), "max_order must be 1 or more"),
        (lambda: fsa.prune_lm(fsa.load_lm(FILES / "probing.bin"), 1e-7), "only hashes"),
    ],
)
def test_a_mistaken_argument_is_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
