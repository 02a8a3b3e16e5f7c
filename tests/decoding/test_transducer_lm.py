"""A transducer's search with a language model over its tokens, against enumeration."""

import itertools
from pathlib import Path

import pytest
import torch

import fsa
from examples import random_frames
from ngram_oracle import arpa_text, random_ngrams, word_score

NAMES, SCALE, WIDE = ["<blk>", "x", "y", "z"], 0.6, {"beam": 1e4, "max_states": 999, "max_contexts": 999}


def model_of(table):
    """`table` is [utterance][frame][last token][token]."""

    def model(frame, utterances, contexts):
        assert contexts.shape[1] == 1
        return table[utterances, frame, contexts[:, 0]]

    return model


def loaded(folder, order, words):
    ngrams = random_ngrams(order, order, words=words)
    (folder / "lm.arpa").write_text(arpa_text(ngrams, order))
    return ngrams, fsa.load_lm(folder / "lm.arpa")


@pytest.mark.parametrize("written", ["names", "numbers", "characters"])
@pytest.mark.parametrize("order", [1, 2, 4])
def test_totals_and_gradients_are_those_of_every_path_with_its_sentence_score(device, tmp_path, order, written):
    words = {"names": NAMES[1:], "numbers": list("123"), "characters": list("efg")}[written]
    (ngrams, lm), lengths = loaded(tmp_path, order, words), [5, 0, 2]
    table = random_frames(order, 3, 5, 4, 4, device=device).log_softmax(-1).requires_grad_()
    options = {"lm": lm, "tokens": NAMES if written == "names" else None, "lm_scale": SCALE, "device": device}
    lattices = fsa.transducer_search(model_of(table), lengths, 4, context_size=1, **options, **WIDE)

    def sentence_score(tokens):
        row = ["<s>", *(words[token - 1] for token in tokens), "</s>"]
        return sum(word_score(ngrams, row[:i], row[i]) for i in range(1, len(row)))

    def total(own, length):
        paths = list(itertools.product(range(4), repeat=length))
        lasts = [list(itertools.accumulate([0, *path], lambda a, b: b or a))[:-1] for path in paths]
        acoustic = own[range(length), lasts, paths].sum(1) if length else own.new_zeros(1)
        return (acoustic + SCALE * torch.tensor([sentence_score(filter(None, path)) for path in paths])).logsumexp(0)

    found, expected = lattices.get_tot_scores(False, True), torch.stack(list(map(total, table.cpu(), lengths)))
    torch.testing.assert_close(found.cpu(), expected, atol=1e-4, rtol=0)
    gradients = (torch.autograd.grad(each.sum(), table)[0] for each in (found, expected))
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=0)
    best = fsa.shortest_path(lattices)
    for i, tokens in enumerate(fsa.get_aux_labels(best)):
        assert best[i].token_lm_scores.sum().item() == pytest.approx(sentence_score(tokens), abs=1e-4)


@pytest.mark.parametrize("name", ["missing", "model.arpa", "probing.bin"])
def test_the_models_share_of_each_score_is_the_attribute(tmp_path, name):
    files = Path(__file__).parents[1] / "formats" / "lm"
    lm = loaded(tmp_path, 3, ["x", "y"])[1] if name == "missing" else fsa.load_lm(files / name)
    names = ["<blk>", "|", "new", *(word for word in lm.vocabulary if word[0] != "<")]
    frames = random_frames(0, 1, 9, len(names)).log_softmax(-1)
    lattices = fsa.transducer_search(
        lambda frame, rows, _: frames[rows, frame], [9], len(names), lm=lm, tokens=names, lm_scale=0.1
    )
    path = fsa.Nbest.from_lattice(lattices, 200).fsa
    labels = path.labels.view(-1, 10)[:, :9]
    assert (labels == 1).any() and (labels == 2).any()
    assert (path.token_lm_scores[path.labels == 1] == 0).all() and (path.token_lm_scores[path.labels == 2] < 0).all()
    acoustic = (path.scores - 0.1 * path.token_lm_scores).view(-1, 10)
    torch.testing.assert_close(acoustic, torch.nn.functional.pad(frames[0, range(9), labels], (0, 1)))


def test_a_model_over_words_is_refused(tmp_path):
    model, lm = model_of(random_frames(0, 1, 2, 4, 4)), loaded(tmp_path, 2, ["x", "xy", "yz", "zz"])[1]
    with pytest.raises(ValueError, match="must be a model over tokens"):
        fsa.transducer_search(model, [2], 4, lm=lm, tokens=NAMES)
    with pytest.raises(ValueError, match="not over these tokens"):
        fsa.transducer_search(model, [2], 4, lm=lm)
