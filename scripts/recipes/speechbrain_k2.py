"""speechbrain.integrations.k2_fsa: its lexicon, CTC loss, aligner, and decoding with HL and HLG at its defaults."""

from __future__ import annotations

import logging
import shutil
import sys
from pathlib import Path
from unittest.mock import MagicMock

from measures import Report
from partial_imports import skip_initializers, stand_in
from places import INPUTS
from speech import Batch, char_batches, measure_loss, references
from torch import Tensor

skip_initializers("speechbrain.utils", "speechbrain.lm", "speechbrain.integrations")
stand_in("speechbrain.utils.logger", get_logger=logging.getLogger)
# The aligner is given frames and tokens, so it needs nothing that reads audio, text or tables.
sys.modules["speechbrain"].dataio = sys.modules["speechbrain.dataio"] = MagicMock()
stand_in("pandas")

from speechbrain.integrations.k2_fsa import align, graph_compiler, lattice_decoder, lexicon, losses, prepare_lang, utils

FOLDER = Path("speechbrain")


def _relative_lengths(batch: Batch) -> Tensor:
    return batch.lengths / batch.log_probs.shape[1]


def _decode(
    report: Report, compiler: graph_compiler.CtcGraphCompiler, batches: list[Batch], with_g: bool, method: str
) -> None:
    settings = {
        "compose_HL_with_G": with_g,
        "decoding_method": method,
        "lang_dir": FOLDER,
        "lm_dir": FOLDER,
        "G_arpa": "G_3_gram.arpa",
        "G_rescoring_arpa": "G_large.arpa",
        "rescoring_lm_scale": 0.4,
    }
    name = "HLG" if with_g else "HL"
    with report.timed():
        decoder = lattice_decoder.get_decoding(settings, compiler)
    report.size(f"{name}, for {method}", decoder["decoding_graph"].num_arcs)
    found = []
    with report.timed():
        for batch in batches:
            lattice = lattice_decoder.get_lattice(batch.log_probs, _relative_lengths(batch), decoder["decoding_graph"])
            (paths,) = decoder["decoding_method"](lattice).values()
            found += utils.lattice_paths_to_text(paths, compiler.lexicon.word_table)
    report.words(f"{name}, {method}", found, references(batches))


def run(report: Report) -> None:
    shutil.rmtree(FOLDER, ignore_errors=True)
    with report.timed():
        lexicon.prepare_char_lexicon(FOLDER, [INPUTS / "vocabulary.txt"])
        prepare_lang.prepare_lang(FOLDER, sil_prob=0)
        words = lexicon.Lexicon(FOLDER)
    report.size("L", words.L.num_arcs)
    assert (FOLDER / "words.txt").read_text() == (INPUTS / "words.txt").read_text()
    for name in ("G_3_gram.fst.txt", "G_large.fst.txt"):
        (FOLDER / name).symlink_to(INPUTS / name)
    compiler, batches = graph_compiler.CtcGraphCompiler(words, "cpu"), char_batches(words.token_table)

    def ctc(batch: Batch) -> Tensor:
        return losses.ctc_k2(batch.log_probs, _relative_lengths(batch), compiler, batch.texts)

    measure_loss(report, "ctc_k2", batches, ctc, pruned=True)
    alignments = []
    for batch in batches:
        targets = [[words.token_table["<eow>" if c == " " else c] for c in text] for text in batch.texts]
        with report.timed():
            alignments += align.Aligner.align(None, batch.log_probs, batch.lengths, targets)
    report.exact("Aligner.align", alignments)
    _decode(report, compiler, batches, False, "1best")
    _decode(report, compiler, batches, True, "1best")
    _decode(report, compiler, batches, True, "whole-lattice-rescoring")
