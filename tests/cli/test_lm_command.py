import gzip
import math
import shutil
from pathlib import Path

import pytest

import fsa
from fsa.cli.main import main
from ngram_oracle import kneser_ney, parsed_arpa, random_ngrams, random_sentences, random_text, word_scores

FILES = Path(__file__).parents[1] / "formats" / "lm"
NGRAMS, TEXT = random_ngrams(0, 4, size=150), random_text(0)
WORDS = ["<eps>", "a", "b", "ab", "cab", "d", "e", "<unk>", "other", "#0", "<s>", "</s>"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FILES, tmp_path / "lm"))
    Path("text").write_text("".join(" ".join(words) + "\n" for words in TEXT))
    Path("words.txt").write_text("".join(f"{word} {i}\n" for i, word in enumerate(WORDS)))
    Path("tokens.txt").write_text("".join(f"{token} {i}\n" for i, token in enumerate(["<blk>", *"|wrae0123456789"])))


def run(command):
    return main(["lm", *command.split()])


@pytest.mark.parametrize("name", ["out.lm", "out.ARPA", "out.arpa.gz", "out.bz2", "out.arpa.xz", "out --to arpa"])
@pytest.mark.parametrize("source", ["model.arpa", "trie.bin", "version-1.lm"])
def test_a_converted_model_scores_alike(source, name, capsys):
    assert run(f"convert {source} -o {name}") == 0
    assert ("(mapped)" if name == "out.lm" else "(arpa)") in capsys.readouterr().err
    sentences = random_sentences(0, NGRAMS)
    expected = [sum(word_scores(NGRAMS, words)) for words in sentences]
    assert fsa.load_lm(name.split()[0]).score(sentences).tolist() == pytest.approx(expected, abs=1e-4)


def test_arpa_survives_our_file_number_for_number(monkeypatch):
    monkeypatch.setattr("fsa.words.ngrams.arpa._LINES_IN_A_BLOCK", 7)
    assert run("convert model.arpa -o ours") == run("convert ours -o back.arpa.gz") == 0
    assert parsed_arpa(gzip.decompress(Path("back.arpa.gz").read_bytes()).decode()) == NGRAMS


def test_convert_prunes():
    assert run("convert model.arpa --max-order 3 --prune 1e-3 -o small") == 0
    whole, small = fsa.load_lm("model.arpa"), fsa.load_lm("small")
    assert small.counts == fsa.prune_lm(whole, 1e-3, max_order=3).counts < whole.counts[:3]


def true_score(grammar, words):
    """Backing off only where a word is missing. icefall leaves the back-off label in G until it has composed L."""
    sentence = fsa.linear_fsa([WORDS.index(word) for word in words])
    paths = fsa.intersect(sentence, fsa.arc_sort(grammar), backoff_label=WORDS.index("#0"))
    return fsa.create_fsa_vec([fsa.top_sort(paths)]).get_tot_scores(True, True).item()


@pytest.mark.parametrize(("name", "order"), [("G.fst.txt", 4), ("G.fst.txt", 2), ("G.fst", 3)])
def test_g_gives_each_sentence_its_score(name, order, capsys):
    assert run(f"convert model.arpa --words words.txt --disambig-symbol #0 --max-order {order} -o {name}") == 0
    assert "left out 2 of the model's 9 words" in capsys.readouterr().err
    is_text = name.endswith(".txt")
    grammar = fsa.Fsa.from_openfst(Path(name).read_text(), acceptor=False) if is_text else fsa.read_openfst(name)
    assert grammar.aux_labels.tolist() == [label * (label != WORDS.index("#0")) for label in grammar.labels.tolist()]
    ngrams = {key: weights for key, weights in NGRAMS.items() if len(key) <= order}  # As kaldilm has it.
    for words in random_sentences(0, NGRAMS, 25):
        words = [word for word in words if word in WORDS]
        assert true_score(grammar, words) == pytest.approx(sum(word_scores(ngrams, words)), abs=1e-4)


def test_a_trained_model_gives_the_perplexity_of_a_plain_one(capsys):
    assert run("train text --order 3 --prune 0 1 -o model") == run("score model text") == 0
    ngrams, words = kneser_ney(TEXT, 3, (0, 1)), sum(map(len, TEXT))
    total = sum(sum(word_scores(ngrams, each)) for each in TEXT)
    lines = capsys.readouterr().out.splitlines()
    assert lines[0] == f"perplexity {math.exp(-total / (words + len(TEXT))):.2f}"
    assert lines[-1] == f"{len(TEXT)} sentences, {words} words, 0 unknown"


def test_a_model_over_tokens_is_trained_and_scored(capsys):
    assert run("train text --order 4 --tokens tokens.txt -o model") == run("score model text --tokens tokens.txt") == 0
    assert f"{sum(len(word) + 1 for words in TEXT for word in words)} tokens, 0 unknown" in capsys.readouterr().out
    assert fsa.load_lm("model").vocabulary[3:] == [*"|wrae0123456789"]


@pytest.mark.parametrize(
    ("command", "stages"),
    [
        ("train text --order 2 -o out", "reading counting writing"),
        ("convert trie.bin --prune 1e-4 -o out.arpa", "converting pruning writing"),
        ("convert model.arpa --words words.txt -o G.fst.txt", "reading writing"),
        ("score model.arpa text", "reading scoring"),
    ],
)
def test_slow_stages_show_progress(command, stages, capsys, monkeypatch):
    monkeypatch.setattr("fsa.core.progress.DELAY_SECONDS", 0)
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    assert run(command) == 0
    shown = capsys.readouterr().err
    assert [stage for stage in stages.split() if f"{stage}: " not in shown] == []


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("convert model.arpa -o model.arpa", "would overwrite an input"),
        ("convert probing.bin -o out", "probing.bin: a KenLM probing file holds only hashes"),
        ("convert text -o out", "text: no line reads \\data\\"),
        ("convert model.arpa -o G.fst.txt", "--words"),
        ("convert model.arpa -o out --disambig-symbol #0", "needs --words"),
        ("convert model.arpa -o out --words words.txt --to arpa", "cannot go with --to"),
        ("convert model.arpa -o out --words words.txt --disambig-symbol #9", "words.txt: the words lack '#9'"),
        ("convert model.arpa -o out --words words.txt --disambig-symbol a", "is a word of the model"),
        ("convert model.arpa -o out --prune -1", "--prune must be"),
        ("train text --order 0 -o out", "order must be from 1"),
        ("train trie.bin --order 2 -o out", "not UTF-8"),
        ("score model.arpa absent", "absent: No such file"),
    ],
)
def test_a_mistake_is_explained_and_leaves_no_file(command, message, capsys):
    before = set(Path().iterdir())
    assert run(command) == 1
    assert message in capsys.readouterr().err
    assert set(Path().iterdir()) == before
