"""Decoding with grammars, alone and as the classes of a language model. The oracle aligns every sentence."""

import copy
import itertools
import math

import pytest
import torch

import fsa
from examples import ARPA, TOKENS, random_frames, spoken

TABLE = fsa.SymbolTable.from_str(TOKENS)
PIECES = ["<blk>", "\u2581", "\u2581a", "\u2581c", "ab", "a", "b", "c"]
WIDE = {"beam": 200.0, "min_active": 5000, "max_active": 100_000}


def best_alignment(frames, tokens):
    """Viterbi over CTC's states."""
    labels = [each for token in tokens for each in (0, token)] + [0]
    row = [0.0] + [-math.inf] * (len(labels) - 1)
    for frame in frames.tolist():
        skips = [i > 1 and labels[i] != labels[i - 2] for i in range(len(labels))]
        row = [max(row[max(i - 1 - skips[i], 0) : i + 1]) + frame[label] for i, label in enumerate(labels)]
    return max(row[-2:])


def phone_lexicon():
    return fsa.Lexicon([("a", "p"), ("ab", "pq"), ("cab", "rpq"), ("zoo", "rr"), ("x", "q"), ("y", "qr")], list("_pqr"))


def acoustic_score(frames, sentence, lexicon):
    return best_alignment(frames, [token for word in sentence.split() for token in lexicon.spellings(word)[0]])


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("boost", [{}, {"y": 2.0, "ab x": 3.0}])
def test_the_result_is_the_best_of_the_grammars_sentences(device, seed, boost):
    lexicon, frames = phone_lexicon(), 2 * random_frames(seed, 9, 4)
    grammar = "public <s> = (/3/ a | /1/ ab) [x] (y | cab);"
    expected = {}
    for first, middle, last in itertools.product(["a", "ab"], [[], ["x"]], ["y", "cab"]):
        text = " ".join([first, *middle, last])
        expected[text] = acoustic_score(frames, text, lexicon) + 0.7 * math.log((3 if first == "a" else 1) / 16)
        expected[text] += sum(bonus for phrase, bonus in boost.items() if phrase in text)
    decoder = fsa.Decoder.from_grammar(grammar, lexicon=lexicon, boost=boost, device=device, lattice_beam=100, **WIDE)
    (decoding,) = decoder([frames])
    assert {each.text: each.score for each in decoding.nbest(20)} == pytest.approx(expected, abs=1e-3)
    assert decoding.best.score == pytest.approx(max(expected.values()), abs=1e-3)


def test_half_a_sentence_is_never_the_result(tmp_path):
    fsa.save(fsa.compile_grammar(["cab cab cab"], TABLE), tmp_path / "graph.pt")
    short, long = fsa.Decoder(tmp_path / "graph.pt")([spoken("cab|", TABLE), spoken("cab|" + "_" * 20, TABLE)])
    assert (short.text, short.best.score, long.text) == ("", -math.inf, "cab cab cab")


def test_speech_that_does_not_fit_is_rejected(device):
    decoder = fsa.Decoder.from_grammar(["a cab", "ab"], TABLE, reject=True, device=device)
    said = [spoken(text, TABLE) for text in ("|a||cab|", "a|c_b|", "cab|cab|cab", "_" * 9, "")]
    found = decoder(said)
    assert [(each.text, each.rejected) for each in found] == [("a cab", False)] * 2 + [("", True)] * 3
    assert [each.misfit for each in found[:2]] == pytest.approx([0, 9 / 5], abs=1e-3)  # One token is lost.
    rejected = copy.deepcopy(found[2])
    assert (rejected.rejected, rejected.word_spans, rejected.nbest(3), rejected.lattice.num_arcs) == (True, [], [], 0)
    assert fsa.Decoder.from_grammar(["a cab"], TABLE, reject=1.0)(said[1:2])[0].rejected
    for frames, whole in zip(said[:4], found):
        stream = decoder.stream()
        for chunk in frames.split(3):
            stream.feed(chunk)
        streamed = stream.finish()
        assert (streamed.text, stream.words, streamed.misfit) == (whole.text, whole.words, pytest.approx(whole.misfit))


def test_sentences_are_read_as_people_write_them():
    with pytest.warns(UserWarning, match="1 of the grammar's 4 words cannot be spelled.*'42'"):
        decoder = fsa.Decoder.from_grammar(['"Cab-Ab," -- a!', "a! 42"], TABLE)
    assert decoder([spoken("cab|ab|a", TABLE)])[0].words == ["Cab", "Ab", "a"]
    with pytest.raises(ValueError, match=r"no sentence of the grammar can be said.*'zoo'"):
        fsa.compile_grammar(["a zoo"], TABLE)


def test_a_boost_adds_no_word_to_a_grammar():
    with pytest.warns(UserWarning, match="the grammar lacks, such as 'cab'"):
        decoder = fsa.Decoder.from_grammar(["ab"], TABLE, boost={"cab": 50})
    assert decoder([spoken("cab|ab|", TABLE)])[0].text == "ab"


def test_a_word_may_come_in_any_pieces():
    decoder = fsa.Decoder.from_grammar(["cab", "aab"], PIECES, reject=0)
    said = [(9.0 * torch.eye(len(PIECES))[ids]).log_softmax(1) for ids in ([3, 4], [1, 7, 5, 6], [2, 5, 6])]
    assert [each.text for each in decoder(said)] == ["cab", "cab", "aab"]


@pytest.fixture
def lm(tmp_path):
    (tmp_path / "lm.arpa").write_text(ARPA)
    return fsa.load_lm(tmp_path / "lm.arpa")


@pytest.mark.parametrize("free_arcs", [0, 10_000])  # With 0, epsilons stay as they do in a large model.
def test_a_language_models_acceptor_decodes_as_its_graph_does(lm, monkeypatch, free_arcs):
    monkeypatch.setattr("fsa.words.word_grammars._FREE_ARCS", free_arcs)
    lexicon, frames = phone_lexicon(), [2 * random_frames(seed, 9, 4) for seed in range(6)]
    acceptor = fsa.grammar_fsa(lm, fsa.SymbolTable(dict(enumerate(["a", "ab", "cab", "zoo"], 1))))
    graphs = fsa.compile_grammar(acceptor, lexicon=lexicon), fsa.compile_hlg(lexicon.tokens, lm, lexicon)
    ours, theirs = ([each.best.score for each in fsa.Decoder(graph, **WIDE)(frames)] for graph in graphs)
    assert ours == pytest.approx(theirs, abs=1e-3)


@pytest.mark.parametrize("seed", range(8))
def test_a_class_scores_as_its_word_does_plus_its_grammar(device, tmp_path, seed):
    (tmp_path / "lm.arpa").write_text(ARPA.replace("cab", "<name>"))
    model, lexicon, frames = fsa.load_lm(tmp_path / "lm.arpa"), phone_lexicon(), 3 * random_frames(seed, 5, 4)
    names = {" ".join(["x"] * count + last): 0.5**count / 2 for count in range(1, 6) for last in ([], ["y"])}
    choices = [(word, word, 1.0) for word in ("a", "ab", "zoo")] + [("<name>", *each) for each in names.items()]
    expected, partial = {}, [((), "", 0.0)]
    while partial:
        words, text, inner = partial.pop()
        if (acoustic := acoustic_score(frames, text, lexicon)) > -math.inf:
            score = acoustic + 0.4 * (inner + model.score([list(words)]).item())
            expected[text] = max(score, expected.get(text, score))
            partial += [((*words, word), f"{text} {said}".strip(), inner + math.log(p)) for word, said, p in choices]
    classes = {"<name>": "public <s> = x+ [y];"}
    decoder = fsa.Decoder.from_lm(model, lexicon=lexicon, classes=classes, device=device, lattice_beam=30, **WIDE)
    found = {each.text: each.score for each in decoder([frames])[0].nbest(8)}
    assert found == pytest.approx({text: expected[text] for text in found}, abs=1e-3)
    assert list(found.values()) == pytest.approx(sorted(expected.values(), reverse=True)[:8], abs=1e-3)


@pytest.mark.parametrize("is_open", [True, False])
def test_classes_in_letters_and_in_pieces(tmp_path, is_open):
    (tmp_path / "lm.arpa").write_text(ARPA.replace("cab", "<name>").replace("zoo", "THING"))
    options = {"classes": {"name": ["Bac Ca", "a c", "Bac"], "THING": ["bab c"]}, "open_vocabulary": is_open}
    decoder = fsa.Decoder.from_lm(tmp_path / "lm.arpa", TABLE, **options)
    found = decoder([spoken(text, TABLE) for text in ("a|bac|ca|ab", "bab|c|bac", "ab|a|c", "a|cbc|bac|ca")])
    assert [each.text for each in found[:3]] == ["a Bac Ca ab", "bab c Bac", "ab a c"]
    assert [(word.start, word.end) for word in found[0].word_spans] == [(0, 1), (2, 5), (6, 8), (9, 11)]
    assert (found[3].text == "a cbc Bac Ca") == is_open
    frames = (9.0 * torch.eye(len(PIECES))[[2, 1, 6, 5, 7, 3, 5, 2, 6]]).log_softmax(1)
    assert fsa.Decoder.from_lm(tmp_path / "lm.arpa", PIECES, **options)([frames])[0].text == "a Bac Ca ab"


@pytest.mark.parametrize(
    ("classes", "message"),
    [({"<city>": ["x"]}, "no word '<city>'"), ({"cab": "public <s> = [x];"}, "the class cab: .*empty sentence")],
)
def test_a_bad_class_is_refused(lm, classes, message):
    with pytest.raises(ValueError, match=message):
        fsa.Decoder.from_lm(lm, lexicon=phone_lexicon(), classes=classes)


@pytest.mark.filterwarnings("ignore:too few")
def test_a_class_is_the_word_in_brackets_rather_than_the_ordinary_one():
    frames, options = spoken("a|bc|", TABLE), {"classes": {"cab": ["bc"]}, "open_vocabulary": False}
    model = fsa.train_lm(["a <cab>", "cab a"], 2)
    decoder = fsa.Decoder.from_lm(model, TABLE, **options)
    assert [each.text for each in decoder([frames, spoken("cab|a|", TABLE)])] == ["a bc", "cab a"]
    with pytest.raises(ValueError, match="'<cab>' twice"):
        fsa.Decoder.from_lm(model, TABLE, classes={"cab": ["bc"], "<cab>": ["a"]})
    with pytest.warns(UserWarning, match="no <cab>, so .* ordinary word 'cab'"):
        fsa.Decoder.from_lm(fsa.train_lm(["a cab"], 2), TABLE, **options)
