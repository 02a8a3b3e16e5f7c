import json
import math
from pathlib import Path

import numpy as np
import pytest

import fsa
from fsa.cli.main import main
from fsa.words.written import spoken_parts

NAMES = "_abc|'"
TOKENS = "".join(f"{name} {i}\n" for i, name in enumerate(NAMES))
ALIGN = "align speech.npz --tokens tokens.txt --text text"


def said(text):
    return np.log(np.eye(len(NAMES))[[NAMES.index(name) for name in text]] * 0.88 + 0.02)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("tokens.txt").write_text(TOKENS)
    Path("text").write_text('u1 - "CAB, A-B!" --\nu2 a\n', encoding="utf-8")
    np.savez("speech.npz", u2=said("_aa_"), u1=said("_cab|a|_b|"))


def test_ctm_keeps_the_order_of_utterances_and_the_words_as_written(device, capsys):
    assert main(f"{ALIGN} --frame-seconds 0.1 --device {device}".split()) == 0
    assert capsys.readouterr().out.splitlines() == [
        "u2 1 0.100 0.200 a 0.900",
        'u1 1 0.100 0.300 -_"CAB, 0.900',
        'u1 1 0.500 0.400 A-B!"_-- 0.900',
    ]


def test_json_lines_hold_the_score_and_the_tokens_of_a_lexicon():
    Path("lexicon").write_text("one b\none a\n")
    Path("text").write_text("u2 One.\n")
    np.savez("speech.npz", u2=said("_aa_"))
    assert main(f"{ALIGN} --lexicon lexicon -o out.jsonl".split()) == 0
    times = {"start": 0.02, "end": 0.06, "confidence": 0.9}
    assert json.loads(Path("out.jsonl").read_text()) == {
        "version": 1,
        "id": "u2",
        "text": "One.",
        "score": round(4 * math.log(0.9), 4),
        "words": [{"word": "One.", **times}],
        "tokens": [{"token": "a", **times}],
    }


@pytest.mark.parametrize(
    ("word", "parts"),
    [
        ("(a\u2019b),", ["a'b"]),
        ("\u2018ab\u2019", ["ab"]),
        ("a\u2014b...c", ["a", "b", "c"]),
        ("a.b.", ["ab"]),
        ("a\u00adb", ["ab"]),
        ("?!", []),
        ("42,", ["42"]),
    ],
)
def test_only_punctuation_that_the_tokens_lack_is_unspoken(word, parts):
    assert spoken_parts(word, fsa.Lexicon([], fsa.SymbolTable.from_str(TOKENS))) == parts


def test_bad_utterances_are_reported_and_skipped(capsys):
    Path("text").write_text("unknown a zoo\nshort abc\nnan a\ngood a\n")
    frames = said("a_")
    np.savez("speech.npz", unknown=frames, short=frames, nan=frames * math.nan, good=frames, unlisted=frames)
    assert main(ALIGN.split()) == 1
    out, err = capsys.readouterr()
    assert out == "good 1 0.000 0.020 a 0.900\n"
    causes = ["unknown: the lexicon cannot spell 'zoo'", "short: the transcript needs", "nan holds NaN", "for unlisted"]
    assert [cause in err for cause in causes] == [True] * 4


@pytest.mark.parametrize(("form", "suffix"), [("srt", ".srt"), ("textgrid", ".TextGrid")])
def test_files_stay_inside_their_folder(tmp_path, form, suffix):
    names = ["u", "../up", "..", "a/b", "a%2Fb", str(tmp_path / "absolute")]
    Path("text").write_text("".join(f"{name} a\n" for name in [*names, "x" * 300]))
    np.savez("speech.npz", **{name: said("a_") for name in ["x" * 300, *names]})
    assert main(f"{ALIGN} --format {form} -o out".split()) == 1  # For the id that is too long.
    assert {path.name for path in tmp_path.iterdir()} == {"tokens.txt", "text", "speech.npz", "out"}
    assert [path.name.endswith(suffix) for path in Path("out").iterdir()] == [True] * len(names)
    assert Path("out", "u" + suffix).exists()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--format srt", "give -o a folder"),
        ("-o all.srt", "give -o a folder"),
        ("-o text", "overwrite an input"),
        ("--frame-seconds nan", "--frame-seconds"),
    ],
)
def test_bad_options_are_refused_before_any_output(capsys, options, cause):
    assert main(f"{ALIGN} {options}".split()) == 1
    out, err = capsys.readouterr()
    assert not out
    assert cause in err


def test_an_older_output_stays_when_nothing_aligns():
    Path("text").write_text("other a\n")
    Path("out.ctm").write_text("older")
    assert main(f"{ALIGN} -o out.ctm".split()) == 1
    assert Path("out.ctm").read_text() == "older"
