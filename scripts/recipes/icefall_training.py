"""icefall's training graphs, with CTC and LF-MMI."""

from __future__ import annotations

from functools import partial
from typing import Any

from icefall import mmi
from icefall.bpe_graph_compiler import BpeCtcTrainingGraphCompiler
from icefall.graph_compiler import CtcTrainingGraphCompiler
from icefall.lexicon import Lexicon
from icefall.mmi_graph_compiler import MmiTrainingGraphCompiler
from icefall_graphs import CHAR_LANG, PIECE_LANG
from measures import Report
from speech import Batch, char_batches, measure_loss, piece_batches, references
from torch import Tensor

import k2


def _dense(batch: Batch) -> k2.DenseFsaVec:
    return k2.DenseFsaVec(batch.log_probs, batch.segments)


def _on_texts(loss: Any, batch: Batch) -> Tensor:
    return loss(_dense(batch), batch.texts)


def losses(report: Report) -> None:
    lexicon, batches = Lexicon(CHAR_LANG), piece_batches()
    by_lexicon = CtcTrainingGraphCompiler(lexicon, "cpu", need_repeat_flag=True)
    by_pieces = BpeCtcTrainingGraphCompiler(PIECE_LANG)

    def lexicon_ctc(beam: float, batch: Batch) -> Tensor:
        return k2.ctc_loss(by_lexicon.compile(batch.texts), _dense(batch), beam, delay_penalty=0.01, reduction="none")

    def piece_ctc(batch: Batch) -> Tensor:
        return k2.ctc_loss(by_pieces.compile(by_pieces.texts_to_ids(batch.texts)), _dense(batch), reduction="none")

    chars = char_batches(lexicon.token_table)
    measure_loss(report, "CTC through a lexicon", chars, partial(lexicon_ctc, 10), pruned=True)
    measure_loss(report, "CTC through a lexicon, unpruned", chars, partial(lexicon_ctc, 1000))
    measure_loss(report, "CTC on word pieces", batches, piece_ctc, pruned=True)

    with report.timed():
        compiler = MmiTrainingGraphCompiler(PIECE_LANG, uniq_filename="lexicon.txt")
    report.size("LF-MMI denominator", compiler.ctc_topo_P.num_arcs)
    transcripts = [compiler.build_transcript_fsa([text]) for text in references(batches)]
    report.exact("transcripts' labels, in order", [transcript.labels[:-1].tolist() for transcript in transcripts])
    report.exact("texts_to_ids", compiler.texts_to_ids(references(batches)))
    measure_loss(report, "LF-MMI, pruned", batches, partial(_on_texts, mmi.LFMMILoss(compiler, True)), pruned=True)
    # Unpruned, k2 holds a score for every arc of the denominator at every frame.
    shortest = [Batch(batches[-1].log_probs[-4:], batches[-1].lengths[-4:], batches[-1].texts[-4:])]
    in_one_call = partial(mmi._compute_mmi_loss_exact_optimized, graph_compiler=compiler)
    measure_loss(report, "LF-MMI, exact", shortest, partial(_on_texts, mmi.LFMMILoss(compiler)))
    measure_loss(report, "LF-MMI, exact in one call", shortest, partial(_on_texts, in_one_call))
