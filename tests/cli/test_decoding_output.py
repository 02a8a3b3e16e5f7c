"""The outputs of `fsa decode`, bad utterances, and torchrun."""

import json
import re
import shutil
import subprocess

import numpy as np
import pytest

import fsa
from examples import ARPA, TOKENS, spoken
from fsa.cli.main import main
from processes import torchrun

TABLE = fsa.SymbolTable.from_str(TOKENS)
DECODE = "decode --graph graph.pt speech.npz"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tokens.txt").write_text(TOKENS)
    (tmp_path / "lm.arpa").write_text(ARPA)
    np.savez("speech.npz", **{"u/1": spoken("_a|_bac|", TABLE).numpy() * 2, "u2": spoken("cab", TABLE).numpy()})
    assert main(["compile", "--tokens", "tokens.txt", "--lm", "lm.arpa", "-o", "graph.pt"]) == 0
    capsys.readouterr()
    return tmp_path


@pytest.fixture
def decode(capsys):
    def run(options=""):
        assert main(f"{DECODE} {options}".split()) == 0
        return capsys.readouterr()

    return run


def test_the_vocabulary_is_open_by_default(decode):
    assert decode().out == "u/1 a bac\nu2 cab\n"


def test_ctm_and_json_lines_give_times_in_seconds(decode):
    rows = [line.split() for line in decode("--format ctm --frame-seconds 0.04").out.splitlines()]
    assert [(row[0], float(row[2]), float(row[3]), row[4]) for row in rows[:2]] == [
        ("u/1", 0.04, 0.04, "a"),
        ("u/1", 0.16, 0.12, "bac"),
    ]
    first, _ = map(json.loads, decode("--format jsonl --nbest 3 --lattice-beam 40 --beam 40").out.splitlines())
    assert (first["id"], first["text"], first["words"][1]["end"], first["tokens"][0]["token"]) == (
        "u/1",
        "a bac",
        0.14,
        "a",
    )
    listed = decode("--nbest 3 --lattice-beam 40 --beam 40").out.splitlines()
    assert listed[:3] == [f"u/1-{i} {each['text']}" for i, each in enumerate(first["nbest"], 1)]


@pytest.mark.parametrize(
    "options", ["", "--format ctm", "--nbest 1 --lm-scale 0.2", "--rescore lm.arpa --min-active 2"]
)
def test_a_language_model_needs_no_graph(decode, capsys, options):
    options = f"--lm-scale 0.7 {options}"
    assert main(f"decode --tokens tokens.txt --lm lm.arpa speech.npz {options}".split()) == 0
    found, expected = (
        [line.split()[:5] for line in each.out.splitlines()] for each in (capsys.readouterr(), decode(options))
    )
    assert found == expected


def test_the_vocabulary_follows_the_options_with_no_graph(folder, capsys):
    def words(options):
        assert main(f"decode --tokens tokens.txt speech.npz {options}".split()) == 0
        return capsys.readouterr().out.split()

    (folder / "boosts").write_text("CAB :-100\n")
    (folder / "lexicon").write_text("a a\nab b a c\ncab c a b\n")
    assert words("") == ["u/1", "a", "bac", "u2", "cab"]
    assert "bac" not in words("--lm lm.arpa --closed-vocabulary")
    assert "cab" not in words("--lm lm.arpa --boost boosts")
    assert words("--lm lm.arpa --lexicon lexicon") == ["u/1", "a", "ab", "u2", "cab"]


def best_of_slf(text):
    """By the header's rule for a link's score."""
    fields = [dict(field.split("=", 1) for field in line.split()) for line in text.splitlines()]
    header, links = fields[2] | fields[3], [each for each in fields if "J" in each]
    assert (int(header["N"]), int(header["L"])) == (sum("I" in each for each in fields), len(links))
    best = {"0": (0.0, [])}
    for link in links:
        score, words = best[link["S"]]
        word = [] if link["W"] == "!NULL" else [link["W"]]
        score += float(link["a"]) + float(header["lmscale"]) * float(link["l"]) + float(header["wdpenalty"]) * len(word)
        score += float(header["prscale"]) * float(link.get("r", 0))
        best[link["E"]] = max(best.get(link["E"], (-1e9, [])), (score, words + word))
    return best[str(int(header["N"]) - 1)]


@pytest.mark.parametrize("options", ["", "--boost boosts", "--boost boosts --lm-scale 0"])
def test_lattices_hold_the_same_best_path_in_both_formats(decode, folder, options):
    (folder / "boosts").write_text("a bac :3")
    record = json.loads(
        decode(f"--format jsonl --word-bonus 1 --lattice-dir out --lattice-format slf {options}").out.splitlines()[0]
    )
    assert best_of_slf((folder / "out/u%2F1.slf").read_text()) == (
        pytest.approx(record["score"], abs=1e-3),
        ["a", "bac"],
    )
    decode("--lattice-dir out")
    if shutil.which("fstprint"):
        printed = subprocess.getoutput("fstshortestpath out/u%2F1.fst | fsttopsort | fstprint --acceptor")
        assert re.findall(r"\t([a-z]+)\t", printed) == ["a", "bac"]


def test_rescoring_boosting_and_the_oracle(decode, folder):
    (folder / "other.arpa").write_text(ARPA.replace("-1.1\tcab", "-30\tcab"))
    (folder / "text").write_text("u/1 a bac\nu2 ab\n")
    assert decode("--rescore other.arpa --lattice-beam 15").out.endswith("u2 ab\n")
    assert decode("--text text --oracle --lattice-beam 15").err.endswith(
        "3 words)\noracle WER 0.00% (0 errors in 3 words)\n"
    )
    (folder / "boosts").write_bytes("\ufeffba\r\n\r\nca\t:20\r\n".encode())
    assert decode("--boost boosts -o result").out == ""
    assert (folder / "result").read_text().endswith("u2 ca\n")


@pytest.mark.parametrize(
    "options", ["", "--format jsonl --nbest 2 --lattice-dir out --lattice-format slf", "--lattice-dir out"]
)
def test_a_frame_that_allows_no_class_is_a_warning_and_no_words(decode, options):
    np.savez("speech.npz", dead=np.full((3, 5), -np.inf), empty=np.zeros((0, 5)))
    out, err = decode(options)
    assert (len(out.splitlines()), err) == (2, "fsa: warning: dead: no path through the graph fits this utterance\n")


def write_corpus_with_two_bad_utterances():
    said = {f"u{i}": spoken("a|" * (i % 3) + "cab", TABLE).numpy() for i in range(70)}
    np.savez("speech.npz", **said | {"u0": np.zeros((3, 9)), "u65": np.full((3, 5), np.nan)})
    return "".join(f"u{i} {'a ' * (i % 3)}cab\n" for i in range(70) if i not in (0, 65))


def test_a_bad_utterance_is_reported_and_skipped(capsys):
    expected = write_corpus_with_two_bad_utterances()
    assert main(DECODE.split()) == 1
    out, err = capsys.readouterr()
    assert out == expected
    assert re.findall(r"fsa: error: .*(u\d+ \w+ \w+)", err) == ["u0 has 9", "u65 holds NaN"]


def test_torchrun_shares_the_corpus_and_merges_it_in_order(folder):
    expected = write_corpus_with_two_bad_utterances()
    run = torchrun("-m", "fsa", *DECODE.split(), "--lattice-dir", "out", check=False)
    assert (run.stdout, run.returncode != 0, run.stderr.count("fsa: error:")) == (expected, True, 2)
    assert len(list((folder / "out").iterdir())) == 68
