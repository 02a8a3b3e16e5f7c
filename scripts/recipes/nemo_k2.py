"""nemo.collections.asr.parts.k2: its CTC, MMI and transducer losses, its aligners and its decoders."""

from __future__ import annotations

import importlib.util
import logging
from functools import partial
from typing import Any

import torch
from icefall_graphs import CHAR_LANG, load, word_table
from inputs import CHARS
from measures import Report
from partial_imports import skip_initializers, stand_in
from places import INPUTS
from speech import Batch, char_batches, measure_loss, references
from torch import Tensor

import k2

skip_initializers(*(f"nemo.collections.asr.parts.{name}" for name in ("k2", "submodules", "utils")), "nemo.core.utils")
stand_in("nemo.utils", logging=logging, __path__=[importlib.util.find_spec("nemo.utils").submodule_search_locations[0]])
stand_in("nemo.core.classes.loss", Loss=torch.nn.Module)
stand_in("pytorch_lightning.utilities.imports", package_available=importlib.util.find_spec)

from nemo.collections.asr.parts.k2 import graph_decoders, graph_transducer, map_loss, ml_loss, w_transducer

CLASSES = {"num_classes": len(CHARS), "blank": 0}
TOPOLOGIES = ["default", "compact", "shared_blank", "minimal"]


def _targets(batch: Batch) -> tuple[Tensor, Tensor]:
    rows = [torch.tensor([CHARS.index(c) for c in text.replace(" ", "|")]) for text in batch.texts]
    return torch.nn.utils.rnn.pad_sequence(rows, batch_first=True), torch.tensor([len(row) for row in rows])


def _graph_loss(loss: Any, batch: Batch) -> Tensor:
    targets, target_lengths = _targets(batch)
    result = loss(batch.log_probs, targets, batch.lengths, target_lengths)
    return result[0] if isinstance(result, tuple) else result


def _character_bigram() -> k2.Fsa:
    """From the vocabulary. State c follows character c, and state 0 starts."""
    counts = torch.ones(len(CHARS), len(CHARS))
    spelled = torch.tensor([CHARS.index(c) for c in (INPUTS / "vocabulary.txt").read_text().replace("\n", "|")])
    counts.index_put_((spelled[:-1], spelled[1:]), torch.tensor(1.0), accumulate=True)
    lines = []
    for state, row in enumerate((counts.double() / counts.sum(1, keepdim=True)).log().tolist()):
        lines += [f"{state} {c} {c} {row[c]:.4f}" for c in range(1, len(CHARS))] + [f"{state} {len(CHARS)} -1 0"]
    return k2.Fsa.from_str("\n".join([*lines, str(len(CHARS))]))


def _joint(batch: Batch) -> Batch:
    """[utterance][frame][position][class], for a transducer whose predictor favours the next target."""
    targets = torch.nn.functional.pad(_targets(batch)[0], (0, 1))
    logits = batch.log_probs[:, :, None] + torch.eye(len(CHARS))[targets][:, None]
    return batch._replace(log_probs=logits.log_softmax(-1))


def _losses(report: Report, batches: list[Batch]) -> None:
    def measure(name: str, loss: Any, chosen: list[Batch]) -> None:
        measure_loss(report, name, chosen, partial(_graph_loss, loss))

    for topology in TOPOLOGIES:
        measure(f"CtcLoss, {topology}", ml_loss.CtcLoss(**CLASSES, reduction="none", topo_type=topology), batches)
    for pruned in (False, True):
        loss = map_loss.CtcMmiLoss(**CLASSES, reduction="none", token_lm=_character_bigram(), intersect_pruned=pruned)
        measure("CtcMmiLoss" + ", pruned" * pruned, loss, batches)
    joint = [_joint(batches[-1])]
    measure("RnntLoss", ml_loss.RnntLoss(**CLASSES, reduction="none"), joint)
    # k2 cannot score the W-transducer's composed lattice on a CPU, since that is not top-sorted.
    rnnt, wildcards = graph_transducer.GraphRnntLoss, w_transducer.GraphWTransducerLoss
    for loss_class, grid in ((rnnt, True), (rnnt, False), (wildcards, True)):
        loss = loss_class(blank=0, use_grid_implementation=grid, connect_composed=True, double_scores=True)
        measure(loss_class.__name__ + (", grid" if grid else ", composed"), loss, joint)


def _searches(report: Report, batches: list[Batch]) -> None:
    def labels(name: str, search: Any, chosen: list[Batch]) -> None:
        with report.timed():
            found = [row.tolist() for batch in chosen for row in search(batch)[0]]
        report.exact(name, found)

    ctc = graph_decoders.CtcDecoder(**CLASSES)
    rnnt = graph_decoders.RnntAligner(**CLASSES, topo_type="minimal")
    labels("CtcDecoder.decode", lambda batch: ctc.decode(batch.log_probs, batch.lengths), batches)
    labels("CtcDecoder.align", lambda batch: ctc.align(batch.log_probs, batch.lengths, *_targets(batch)), batches)
    joint = [_joint(batches[-1])]
    labels("RnntAligner.align", lambda batch: rnnt.align(batch.log_probs, batch.lengths, *_targets(batch)), joint)


def _decode_words(report: Report) -> None:
    graph, tokens = load(CHAR_LANG / "HLG.pt"), k2.SymbolTable.from_file(CHAR_LANG / "tokens.txt")
    batches = char_batches(tokens)
    graph.labels_sym, graph.aux_labels_sym = tokens, word_table()
    for table in (graph.labels_sym, graph.aux_labels_sym):
        table.add("<unk>")
    for count in (1, 10):
        decoder = graph_decoders.K2WfstDecoder(graph, beam_size=8.0, nbest_size=count, device="cpu")
        with report.timed():
            lists = [each for batch in batches for each in decoder.decode(batch.log_probs, batch.lengths)]
        report.words(
            f"K2WfstDecoder, {count} best", [" ".join(each[0].words) for each in lists], references(batches), count > 1
        )


def run(report: Report) -> None:
    batches = char_batches()
    _losses(report, batches)
    _searches(report, batches)
    _decode_words(report)
