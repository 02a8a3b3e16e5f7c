"""Stopping a run over a corpus loses nothing, and a written file is whole."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import fsa
from examples import TOKENS, spoken
from fsa.cli.corpus import Emissions
from fsa.cli.main import main
from fsa.core.files import atomic_write
from processes import ROOT, python, torchrun

TABLE = fsa.SymbolTable.from_str(TOKENS)
DECODE = "decode --tokens tokens.txt speech.npz"
SAID = {f"u{i}": "a|" * (i % 3) + "cab" for i in range(100)}
# Its arguments are a signal, the utterance at which the process sends it to itself, and the command.
STOPPING = """
import os, sys
from fsa.cli.corpus import Emissions
from fsa.cli.main import main
read = Emissions.read
def stopping(self, name):
    if name == sys.argv[2]:
        os.kill(os.getpid(), int(sys.argv[1]))
    return read(self, name)
Emissions.read = stopping
sys.exit(main(sys.argv[3:]))
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("tokens.txt").write_text(TOKENS)
    Path("text").write_text("".join(f"{name} a cab\n" for name in SAID))
    Path("stopping.py").write_text(STOPPING)
    write_speech(SAID)


def write_speech(said):
    np.savez("speech.npz", **{name: spoken(text + "___", TABLE).numpy() for name, text in said.items()})


@pytest.fixture
def run(monkeypatch):
    """Runs a command, with a signal at one utterance. Gives its status and the utterances that it read."""
    read = Emissions.read

    def run(command, stop_at=None, number=signal.SIGINT):
        names = []

        def reading(self, name):
            if name == stop_at:
                signal.raise_signal(number)
            names.append(name)
            return read(self, name)

        monkeypatch.setattr(Emissions, "read", reading)
        return main(command.split()), names

    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # A job in the background ignores it.
    yield run
    signal.signal(signal.SIGINT, handler)


def contents(path):
    path = Path(path)
    return {each.name: each.read_bytes() for each in path.iterdir()} if path.is_dir() else path.read_bytes()


@pytest.mark.parametrize(
    ("command", "number"),
    [
        (f"{DECODE} --text text --oracle --format jsonl", signal.SIGINT),
        (f"{DECODE} --format vtt", signal.SIGTERM),
        ("align speech.npz --tokens tokens.txt --text text", signal.SIGTERM),
    ],
)
def test_a_resumed_run_does_only_the_rest_and_ends_the_same(run, capsys, command, number):
    assert run(f"{command} -o whole")[0] == 0
    summary = capsys.readouterr().err
    assert run(f"{command} -o out --resume", "u40", number)[0] == 128 + number
    assert "32 of 100 results are kept" in capsys.readouterr().err
    assert run(f"{command} -o out --resume", "u70", number) == (128 + number, list(SAID)[32:70])
    capsys.readouterr()
    assert run(f"{command} -o out --resume") == (0, list(SAID)[64:])
    assert (contents("out"), capsys.readouterr().err) == (contents("whole"), summary)
    assert not list(Path().rglob("*.partial"))


def test_standard_output_gets_results_as_they_come(run, capsys):
    run(DECODE, "u40")
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()] == list(SAID)[:32]


def test_a_killed_run_leaves_the_old_file_and_goes_on_past_a_torn_line(run):
    Path("out").write_text("older")
    assert python("stopping.py", 9, "u70", *DECODE.split(), "-o", "out", check=False).returncode == -9
    assert contents("out") == b"older"
    Path("out.partial").write_bytes(contents("out.partial")[:-5])
    assert run(f"{DECODE} -o out --resume") == (0, list(SAID)[63:])
    run(f"{DECODE} -o whole")
    assert contents("out") == contents("whole")


def test_a_run_goes_on_after_a_worker_dies(run):
    assert torchrun("stopping.py", 9, "u71", *DECODE.split(), "-o", "out", check=False).returncode != 0
    assert len(contents("out.partial").splitlines()) == 1 + 64
    torchrun("stopping.py", 9, "u1", *DECODE.split(), "-o", "out", "--resume")  # u1 is not read again.
    run(f"{DECODE} -o whole")
    assert contents("out") == contents("whole")


def test_results_of_other_options_or_inputs_are_never_mixed(run, capsys):
    run(f"{DECODE} -o out", "u40")
    kept = contents("out.partial")
    assert run(f"{DECODE} -o out --resume --word-bonus 1") == (1, [])
    Path("tokens.txt").write_text(TOKENS.replace("c", "d"))
    assert run(f"{DECODE} -o out --resume") == (1, [])
    assert run(f"{DECODE} -o out", "u0")[0] == 130  # Starting again spares them until there is a new result.
    err = capsys.readouterr().err
    assert [cause in err for cause in ("different --word-bonus", "different --tokens", "starting again")] == [True] * 3
    assert contents("out.partial") == kept
    Path("tokens.txt").write_text(TOKENS)
    write_speech(SAID | {"u3": "bac"})
    assert run(f"{DECODE} -o out --resume") == (0, ["u3", *list(SAID)[32:]])
    assert contents("out").splitlines()[3] == b"u3 bac"


def test_partial_results_of_version_1_are_resumed(run, capsys):
    stored = contents(ROOT / "tests/formats/results-1.partial")
    Path("speech.npz").write_bytes(contents(ROOT / "tests/formats/emissions-1.npz"))
    Path("out.partial").write_bytes(stored.replace(b'"version": 1', b'"version": 2', 1))
    assert run(f"{DECODE} --format ctm -o out --resume") == (1, [])
    assert "upgrade" in capsys.readouterr().err
    Path("out.partial").write_bytes(stored)
    assert run(f"{DECODE} --format ctm -o out --resume") == (0, ["second"])
    assert [line.split()[:5] for line in Path("out").read_text().splitlines()] == [
        ["first", "1", "0.000", "0.120", "cab"],  # The emissions say that a frame is 0.04 s.
        ["second", "1", "0.000", "0.080", "ab"],
    ]


def test_what_could_lose_results_is_refused(run, capsys):
    fcntl = pytest.importorskip("fcntl")
    Path("out.partial").write_text("someone's notes\n")
    with open("busy.partial", "w") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        assert [run(f"{DECODE} {options}") for options in ("--resume", "-o out", "-o busy")] == [(1, [])] * 3
    err = capsys.readouterr().err
    assert [cause in err for cause in ("--resume needs -o", "another file has it", "another run")] == [True] * 3
    assert contents("out.partial") == b"someone's notes\n"


def test_dev_stdout_appends_to_the_shells_file():
    Path("all.txt").write_text("older\n")
    with open("all.txt", "ab") as file:
        command = [sys.executable, "-m", "fsa", *DECODE.split(), "-o", "/dev/stdout"]
        subprocess.run(command, stdout=file, check=True, env={**os.environ, "PYTHONPATH": str(ROOT)})
    lines = Path("all.txt").read_text().splitlines()
    assert (lines[:2], len(lines)) == (["older", "u0 cab"], 101)


@pytest.mark.parametrize("is_nameless", [True, False])
def test_a_replaced_file_keeps_its_mode_and_a_failed_write_leaves_nothing(monkeypatch, is_nameless):
    if not is_nameless:
        monkeypatch.delattr("os.O_TMPFILE", raising=False)
    Path("graph.pt").write_text("older")
    Path("graph.pt").chmod(0o640)
    before = sorted(os.listdir())
    with pytest.raises(KeyboardInterrupt), atomic_write("graph.pt") as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert (contents("graph.pt"), sorted(os.listdir())) == (b"older", before)
    fsa.save(fsa.linear_fsa([1]), "graph.pt")
    assert (Path("graph.pt").stat().st_mode & 0o777, sorted(os.listdir())) == (0o640, before)


def test_a_failed_save_names_the_file_and_the_cause():
    resource = pytest.importorskip("resource")
    graph, limits, before = fsa.linear_fsa([1] * 50_000), resource.getrlimit(resource.RLIMIT_FSIZE), os.listdir()
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))
    try:
        with pytest.raises(OSError, match=r"File too large: 'graph\.pt'"):
            fsa.save(graph, "graph.pt")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert os.listdir() == before
