import itertools
import os
import shutil

import pytest
import torch

import fsa
import oracle
from examples import random_fsa
from fsa.cli.main import main

FORMATS = ["ragged-fsa", "k2", "k2-text", "openfst", "openfst-text"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    graph = random_fsa(2, aux=(0, 1))
    graph.aux_labels = fsa.RaggedTensor([[2, 1][: arc % 3] for arc in range(graph.num_arcs)])
    graph.labels_sym = fsa.SymbolTable.from_str("[ 1\n#0 2\n-1 3")
    graph.aux_labels_sym = fsa.SymbolTable.from_str("2 1\n<unk> 2")
    fsa.save(graph, "graph.pt")
    fsa.save(fsa.linear_fsa([[1], [2, 3]]), "batch.pt")
    (tmp_path / "unsure.txt").write_text("0 1 2 3\n1\n")
    (tmp_path / "pathless.txt").write_text("0 1 2\n2\n")
    (tmp_path / "spelled.txt").write_text("0 1 a\n1\n")
    (tmp_path / "empty.txt").write_text("")
    return tmp_path


def run(command):
    return main(command.split())


def paths_in(path):
    return oracle.listing(fsa.load(path), "aux_labels")


def facts(capsys, command):
    assert run(command) == 0
    return {
        name: value.strip() for name, value in (line.split("  ", 1) for line in capsys.readouterr().out.splitlines())
    }


@pytest.mark.parametrize(("first", "second"), list(itertools.product(FORMATS, FORMATS)))
def test_paths_survive_any_two_conversions(first, second):
    for command in (f"graph.pt a --to {first}", f"a b --to {second}", "b c.pt"):
        assert run(f"convert {command}") == 0
    assert paths_in("c.pt") == paths_in("graph.pt") != []


def test_symbols_survive_text_and_binary_files(folder):
    assert run("convert graph.pt a.fst.txt --symbols --save-isymbols in --save-osymbols out") == 0
    assert "<unk>" in (folder / "a.fst.txt").read_text()
    assert run("convert a.fst.txt a.fst --isymbols in --osymbols out --fst-type const --arc-type log") == 0
    assert b"const\3\0\0\0log" in (folder / "a.fst").read_bytes()
    assert paths_in("a.fst") == paths_in("graph.pt")
    assert fsa.load("a.fst").aux_labels_sym == fsa.load("graph.pt").aux_labels_sym


def test_k2_text_keeps_scores_in_full_and_lost_attributes_are_named(capsys):
    graph = fsa.linear_fsa([1])
    graph.scores = graph.lm_scores = torch.tensor([1 / 3, -1234567.9])
    fsa.save(graph, "a.pt")
    assert main(["convert", "a.pt", "a.fsa.txt"]) == main(["convert", "a.fsa.txt", "b.pt"]) == 0
    assert fsa.load("b.pt").scores.tolist() == graph.scores.tolist()
    assert capsys.readouterr().err == "fsa: warning: k2-text has no place for these attributes: lm_scores\n"


@pytest.mark.parametrize(
    ("text", "options", "kind", "states"),
    [
        ("0 1 2 3\n1\n", "--acceptor", "acceptor", "3"),
        ("0 1 2 3\n1\n", "--transducer", "transducer", "3"),
        ("\ufeff0 1 2 3\r\n0 1 2 3 4\r\n1\r\n", "", "transducer", "3"),
        ("0 1 2 3\r0 1 2\r1\r", "", "acceptor", "3"),
        ("0 1 -1 0.5\n1", "", "acceptor", "2"),
        ("0 1 2\n2\n", "--from k2-text", "acceptor", "3"),
        ("0 1 2\n2\n", "--from openfst-text", "acceptor", "4"),
    ],
)
def test_the_layout_of_text_is_inferred_or_given(folder, capsys, text, options, kind, states):
    (folder / "a").write_bytes(text.encode())
    found = facts(capsys, f"info a {options}")
    assert (found["kind"], found["states"]) == (kind, states)


def test_info_describes_batches_and_attributes(capsys):
    found = facts(capsys, "info batch.pt")
    assert (found["kind"], found["states"], found["arcs"]) == ("batch of 2 acceptors", "7", "5")
    assert facts(capsys, "info batch.pt --index 1")["labels"] == "int32, from -1 to 3"
    assert facts(capsys, "info graph.pt")["aux_labels_sym"] == "3 symbols"


@pytest.mark.real_gpu("asks torch for its GPUs")
def test_info_runs_a_kernel_on_each_device(device, capsys):
    found = facts(capsys, "info")
    assert (found["torch"], found["threads"]) == (torch.__version__, str(torch.get_num_threads()))
    assert found["gpu 0" if device.type == "cuda" else "cpu"].endswith("kernels work")


def test_info_reports_a_kernel_that_fails(capsys, monkeypatch):
    monkeypatch.setattr("ragged.launch.launcher.HOST_KERNELS", {})
    assert facts(capsys, "info")["cpu"].startswith("kernels fail")


@pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")
def test_draw_writes_a_picture(folder):
    assert run("draw graph.pt -o a.svg --title caption --highlight best") == 0
    assert all(part in (folder / "a.svg").read_text() for part in ("caption", "&lt;unk&gt;", "#c81e1e"))


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("convert graph.pt ./graph.pt", "overwrite an input"),
        ("convert graph.pt a.fst --isymbols empty.txt --save-isymbols empty.txt", "overwrite an input"),
        ("convert graph.pt a.fst --save-isymbols a.fst", "files of their own"),
        ("convert graph.pt a.txt", "pass --to"),
        ("convert graph.pt a.pt --symbols", "--symbols is for the format openfst-text"),
        ("convert graph.pt a.pt --from k2-text", "the file is binary"),
        ("convert batch.pt a.fst --isymbols empty.txt --save-isymbols in", "choose one with --index"),
        ("convert batch.pt a.fst --index 2", "a batch of 2"),
        ("convert batch.pt a.pt --save-osymbols out", "no aux_labels_sym"),
        ("convert batch.pt a.fst.txt --index 0 --symbols", "needs labels_sym"),
        ("convert unsure.txt a.pt", "unsure.txt: the fourth column could hold"),
        ("convert pathless.txt a.pt", "k2 or OpenFst text"),
        ("convert spelled.txt a.pt", "pass --isymbols"),
        ("convert empty.txt a.pt", "the file is empty"),
        ("draw batch.pt -o a.svg", "choose one with --index"),
        ("draw graph.pt -o a", "needs an extension"),
        ("info absent", "absent: No such file"),
    ],
)
def test_a_failure_is_one_line_and_changes_no_file(folder, capsys, command, cause):
    before = {name: (folder / name).read_bytes() for name in os.listdir()}
    assert run(command) == 1
    out, err = capsys.readouterr()
    assert (out, err.count("\n")) == ("", 1)
    assert cause in err
    assert {name: (folder / name).read_bytes() for name in os.listdir()} == before
