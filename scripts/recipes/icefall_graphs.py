"""icefall's scripts that prepare lexicons and compile HLG and LG, run as from a shell."""

from __future__ import annotations

import hashlib
import runpy
import shutil
import sys
import time
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from measures import Report
from places import ICEFALL, INPUTS

import k2

CHAR_LANG, PIECE_LANG, LM = Path("data/lang_char"), Path("data/lang_bpe"), Path("data/lm")


def load(path: Path) -> k2.Fsa:
    return k2.Fsa.from_dict(torch.load(path))


def word_table() -> k2.SymbolTable:
    return k2.SymbolTable.from_file(INPUTS / "words.txt")


def rescoring_grammar(name: str) -> k2.Fsa:
    """G as the rescoring methods take it: an acceptor that backs off by epsilons."""
    if not (LM / f"{name}.pt").exists():
        torch.save(
            k2.Fsa.from_openfst((INPUTS / f"{name}.fst.txt").read_text(), acceptor=False).as_dict(), LM / f"{name}.pt"
        )
    grammar = load(LM / f"{name}.pt")
    del grammar.aux_labels
    grammar.labels = grammar.labels.masked_fill(grammar.labels >= word_table()["#0"], 0)
    grammar = k2.arc_sort(k2.create_fsa_vec([grammar]))
    grammar.lm_scores = grammar.scores.clone()
    return grammar


def _run_script(report: Report, script: str, lang: Path) -> None:
    import icefall  # noqa: F401  Its import is not the script's work.

    with mock.patch.object(sys, "argv", [script, "--lang-dir", str(lang)]), report.timed():
        runpy.run_path(str(ICEFALL / "local" / script), run_name="__main__")


def prepare(report: Report) -> None:
    shutil.rmtree("data", ignore_errors=True)
    for folder in (CHAR_LANG, PIECE_LANG, LM):
        folder.mkdir(parents=True)
    shutil.copy(INPUTS / "G_3_gram.fst.txt", LM)
    for name in ("bpe.model", "words.txt", "P.fst.txt"):
        shutil.copy(INPUTS / name, PIECE_LANG)
    entries = [f"{word} {' '.join(word)}\n" for word in (INPUTS / "vocabulary.txt").read_text().split()]
    (CHAR_LANG / "lexicon.txt").write_text("".join(["<UNK> SPN\n<UNK> SIL\n", *entries]))
    for script, lang in (("prepare_lang.py", CHAR_LANG), ("prepare_lang_bpe.py", PIECE_LANG)):
        _run_script(report, script, lang)
        assert k2.SymbolTable.from_file(lang / "words.txt").symbols == word_table().symbols
        texts = [k2.to_str(load(lang / name)) for name in ("L.pt", "L_disambig.pt")]
        report.exact(f"{script}: L and L_disambig", [hashlib.sha256(text.encode()).hexdigest() for text in texts])


def _compile(report: Report, script: str, lang: Path, name: str) -> None:
    """Also measures the script's call of `remove_epsilon`, which decides the graph's size."""
    remove_epsilon, calls = k2.remove_epsilon, []

    def watched(graph: Any) -> k2.Fsa:
        start = time.process_time()
        result = remove_epsilon(graph)
        calls.append((graph.num_arcs, result.num_arcs, time.process_time() - start))
        return result

    for stale in (lang / f"{name}.pt", LM / "G_3_gram.pt"):
        stale.unlink(missing_ok=True)
    with mock.patch.object(k2, "remove_epsilon", watched):
        _run_script(report, script, lang)
    report.size(f"{script}: {name}", load(lang / f"{name}.pt").num_arcs)
    ((before, after, seconds),) = calls
    report.size(f"{script}: before remove_epsilon", before)
    report.seconds = seconds
    report.size(f"{script}: after remove_epsilon", after)


def compile_chars(report: Report) -> None:
    _compile(report, "compile_hlg.py", CHAR_LANG, "HLG")


def compile_pieces(report: Report) -> None:
    _compile(report, "compile_hlg.py", PIECE_LANG, "HLG")
    _compile(report, "compile_lg.py", PIECE_LANG, "LG")
