import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

import fsa
from examples import ARPA, TOKENS, spoken
from fsa.cli.main import main
from fsa.decoding.errors import edit_distance

COMPILE = "compile --tokens tokens.txt --lm lm.arpa --closed-vocabulary -o"


@pytest.fixture
def folder(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tokens.txt").write_text(TOKENS)
    (tmp_path / "lm.arpa").write_text(ARPA)
    (tmp_path / "text").write_bytes("\ufeffu1\tcab a\r\n\r\nu2 a ab ab\r\nsilent\r\n".encode())
    tokens = fsa.SymbolTable.from_str(TOKENS)
    said = {"u2": "a|_aab|", "silent": "", "u1": "cab|a|__"}
    np.savez("speech.npz", **{name: spoken(text, tokens).half().numpy() for name, text in said.items()})
    assert main(f"{COMPILE} graph.pt".split()) == 0
    assert capsys.readouterr().err.count("fsa: warning: skipped 1 of 4 words") == 1
    return tmp_path


def test_decode_prints_words_in_order_and_the_error_rate_apart(folder, device, capsys):
    assert main(f"decode --graph graph.pt --device {device} --text text speech.npz".split()) == 0
    out, err = capsys.readouterr()
    assert out == "u2 a ab\nsilent\nu1 cab a\n"
    assert err.endswith("WER 20.00% (1 errors in 5 words)\n")


def test_decode_takes_icefalls_graph_with_its_two_tables(folder, capsys):
    """As compile_hlg.py saves it: a dict with no symbols, ragged words, and disambiguation symbols in the tables."""
    lexicon = "0 1 1 1 0\n0 0 3 2 0\n0 2 -1 -1 0\n1 0 2 0 0\n2"
    lexicon = fsa.arc_sort(fsa.Fsa.from_str(lexicon, acceptor=False))
    lexicon.aux_labels = fsa.RaggedTensor(lexicon.aux_labels[:, None]).remove_values_eq(0)
    graph = fsa.arc_sort(fsa.connect(fsa.compose(fsa.ctc_topo(3), lexicon, inner_labels="tokens")))
    fsa.save(graph, "HLG.pt", format="k2")
    (folder / "pieces.txt").write_text("<blk> 0\n▁HE 1\nLLO 2\n▁YOU 3\n#0 4\n#1 5\n", encoding="utf-8")
    (folder / "words.txt").write_text("<eps> 0\nHELLO 1\nYOU 2\n#0 3\n<s> 4\n</s> 5\n")
    np.savez("pieces.npz", u=9 * np.eye(4, dtype=np.float32)[[0, 1, 0, 2, 0, 0, 3, 3, 0]])
    command = "decode --graph HLG.pt pieces.npz"
    assert main(f"{command} --words words.txt --tokens pieces.txt --format ctm --frame-seconds 1".split()) == 0
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert [(word, float(start), float(length)) for _, _, start, length, word, _ in lines] == [
        ("HELLO", 1, 3),
        ("YOU", 6, 2),
    ]
    assert main(command.split()) != 0
    assert "--words" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("compile --tokens lm.arpa --lm lm.arpa -o new.pt", "lm.arpa: line 1"),
        ("compile --tokens tokens.txt --lm text -o new.pt", "text: no line reads"),
        ("compile --tokens tokens.txt --lm absent -o new.pt", "absent: No such file"),
        (f"{COMPILE} absent/new.pt", "folder that exists"),
        (f"{COMPILE} lm.arpa", "overwrite an input"),
        ("decode --graph text speech.npz", "text: this is not a graph"),
        ("decode --graph speech.npz speech.npz", "speech.npz: this is not a graph"),
        ("decode --graph graph.pt text", "text: this is not an .npz"),
        ("decode --graph graph.pt graph.pt", "must be a [frame][class] array"),
        ("decode --graph graph.pt narrow.npz", "label 4, but the network's output has only 3 classes"),
        ("decode --graph graph.pt linear.npz", "u1 holds probabilities"),
        ("decode --graph graph.pt turned.npz", "u1 is [class][frame]"),
        ("decode --graph graph.pt spaced.npz", "'u 1' is empty or has white space"),
        ("decode --graph nameless.pt speech.npz", "its aux_labels_sym lacks"),
        ("decode --graph graph.pt nan.npz", "nan.npz: bad holds NaN"),
        ("decode --graph graph.pt --format ctm --nbest 2 speech.npz", "--nbest"),
        ("decode --graph graph.pt -o speech.npz speech.npz", "overwrite an input"),
        ("decode --graph graph.pt --text tokens.txt speech.npz", "no transcript for 'u2'"),
        ("decode --graph graph.pt --device cuda:99 speech.npz", "not available"),
        ("decode --graph graph.pt --device gpu speech.npz", "gpu"),
        ("decode --graph graph.pt --lm-scale nan speech.npz", "--lm-scale"),
        ("decode --lm lm.arpa speech.npz", "give the network's --tokens"),
        ("decode --tokens tokens.txt --lm text speech.npz", "text: no line reads"),
        ("decode --tokens tokens.txt --lm lm.arpa -o lm.arpa speech.npz", "overwrite an input"),
        ("decode --tokens tokens.txt --lm lm.arpa --words text speech.npz", "give --lexicon"),
        ("decode --tokens tokens.txt --lm-unit tokens speech.npz", "--lm-unit has no effect with no --lm"),
        ("decode --graph graph.pt --blank 1 speech.npz", "compile it again with that blank"),
        ("decode --graph graph.pt --closed-vocabulary speech.npz", "--closed-vocabulary has no effect with --graph"),
    ],
)
def test_a_failure_is_one_line_and_leaves_nothing_behind(folder, capsys, command, cause):
    np.savez("narrow.npz", u1=np.zeros((4, 3)))
    np.savez("nan.npz", bad=np.full((4, 5), np.nan), worse=np.full((4, 5), np.inf))
    frames = np.load("speech.npz")["u1"]
    for name, arrays in (("linear", {"u1": np.exp(frames)}), ("turned", {"u1": frames.T}), ("spaced", {"u 1": frames})):
        np.savez(name, **arrays)
    graph = fsa.load("graph.pt")
    graph.aux_labels_sym = fsa.SymbolTable()
    fsa.save(graph, "nameless.pt")
    before = sorted(os.listdir())
    assert main(command.split()) == 1
    out, err = capsys.readouterr()
    assert (out, err.count("\n"), sorted(os.listdir())) == ("", 1, before)
    assert err.startswith("fsa: error: ")
    assert cause in err


def test_a_warning_and_an_error_each_keep_to_a_line(folder, capsys):
    (folder / "lm.arpa").write_text(ARPA.replace("-0.9\t</s>", "-inf\t</s>").replace("-0.4\tab <", "-inf\tab <"))
    assert main(f"{COMPILE} new.pt".split()) == 1
    assert [line.split(": ")[:2] for line in capsys.readouterr().err.splitlines()] == [
        ["fsa", "warning"],
        ["fsa", "error"],
    ]


@pytest.mark.parametrize("is_terminal", [True, False])
def test_long_work_shows_progress_only_on_a_terminal(folder, capsys, monkeypatch, is_terminal):
    monkeypatch.setattr("sys.stderr.isatty", lambda: is_terminal)
    monkeypatch.setattr("fsa.core.progress.DELAY_SECONDS", 0)
    for command, stage in (
        (f"{COMPILE} graph.pt", "determinizing"),
        ("decode --graph graph.pt speech.npz", "decoding"),
    ):
        assert main(command.split()) == 0
        out, err = capsys.readouterr()
        assert (stage in err) == is_terminal
        assert stage not in out


def test_the_demo_decodes_draws_and_trains(tmp_path):
    run = subprocess.run(
        [sys.executable, "-m", "fsa", "demo"], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    assert "lattice  he was not an ill disposed young man" in run.stdout
    losses = [float(line.split()[3].rstrip(",")) for line in run.stdout.splitlines() if " loss " in line]
    assert losses == sorted(losses, reverse=True)
    assert losses[-1] < losses[0] / 10
    assert (tmp_path / "demo-lattice.svg").exists() == bool(shutil.which("dot"))


@pytest.mark.parametrize(
    ("reference", "hypothesis", "distance"),
    [("kitten", "sitting", 3), ("", "ab", 2), ("ab", "", 2), ("abc", "xxabc", 2)],
)
def test_edit_distance(reference, hypothesis, distance):
    assert edit_distance(list(reference), list(hypothesis)) == distance
