"""Every decoding and rescoring method of icefall/decode.py, at the settings of icefall's LibriSpeech recipes."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import partial
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import Any

import torch
from icefall import decode
from icefall.utils import get_alignments, get_texts
from icefall_graphs import CHAR_LANG, PIECE_LANG, load, rescoring_grammar, word_table
from inputs import NUM_PIECES
from measures import Report
from networks import SOS_EOS, AttentionDecoder, lm_scorer, rnn_lm
from replay import Source, Tape, measure_words
from speech import Batch, char_batches, piece_batches, piece_model, references, spelled

import k2

NUM_PATHS, NBEST_SCALE, LM_SCALES = 100, 0.5, [0.7]
FRAMES_DRAWN_ALIKE = 50


def only(result: Any) -> Any:
    """A method that sweeps scales returns a result for each. This is the first."""
    return next(iter(result.values())) if isinstance(result, dict) else result


def _lattices(report: Report, graph: k2.Fsa, batches: list[Batch]) -> list[k2.Fsa]:
    """Connected, which changes no result. With the dead ends that k2 leaves, its n-best methods pass 12 GB."""
    with report.timed():
        lattices = [decode.get_lattice(batch.log_probs, graph, batch.segments, 20, 8, 30, 10000) for batch in batches]
    report.size("get_lattice", sum(lattice.num_arcs for lattice in lattices))
    lattices = [k2.connect(lattice) for lattice in lattices]
    report.size("get_lattice, connected", sum(lattice.num_arcs for lattice in lattices))
    best = torch.cat([lattice.get_tot_scores(True, False) for lattice in lattices])
    report.numbers("best scores", best, may_be_higher=True)
    return lattices


def _encoder(batch: Batch) -> dict[str, Any]:
    return {"encoder_out": torch.zeros(len(batch.texts), 1, 1), "encoder_out_lens": batch.lengths}


def _lattice_methods() -> dict[str, Callable[[k2.Fsa, Batch], Any]]:
    words, grammar, attention, rnn = word_table(), rescoring_grammar("G_large"), AttentionDecoder(), rnn_lm()
    looped = k2.arc_sort(k2.add_epsilon_self_loops(grammar))
    nbest = {"num_paths": NUM_PATHS, "nbest_scale": NBEST_SCALE}
    scales = {**nbest, "ngram_lm_scale": 0.7, "attention_scale": 0.1}

    def memory(batch: Batch) -> dict[str, Any]:
        ends = {"sos_id": SOS_EOS, "eos_id": SOS_EOS}
        return {
            "model": attention,
            "memory": torch.zeros(1, len(batch.texts), 1),
            "memory_key_padding_mask": None,
            **ends,
        }

    return {
        "one_best_decoding": lambda lattice, _: decode.one_best_decoding(lattice),
        "one_best_decoding, scaled": lambda lattice, _: decode.one_best_decoding(lattice, lm_scale_list=LM_SCALES),
        "nbest_decoding": lambda lattice, _: decode.nbest_decoding(lattice, **nbest),
        "nbest_oracle": lambda lattice, batch: decode.nbest_oracle(
            lattice, ref_texts=batch.texts, word_table=words, **nbest
        ),
        "rescore_with_n_best_list": lambda lattice, _: decode.rescore_with_n_best_list(
            lattice, grammar, lm_scale_list=LM_SCALES, **nbest
        ),
        "nbest_rescore_with_LM": lambda lattice, _: decode.nbest_rescore_with_LM(
            lattice, grammar, lm_scale_list=LM_SCALES, **nbest
        ),
        "rescore_with_whole_lattice": lambda lattice, _: decode.rescore_with_whole_lattice(lattice, looped, LM_SCALES),
        "rescore_with_attention_decoder": lambda lattice, batch: decode.rescore_with_attention_decoder(
            lattice, **memory(batch), **scales
        ),
        "rescore_with_attention_decoder_with_ngram": lambda lattice, batch: (
            decode.rescore_with_attention_decoder_with_ngram(
                lattice, attention_decoder=attention, **_encoder(batch), **scales
            )
        ),
        "rescore_with_rnn_lm": lambda lattice, batch: decode.rescore_with_rnn_lm(
            lattice, rnn_lm_model=rnn, blank_id=0, rnn_lm_scale=0.1, **memory(batch), **scales
        ),
    }


@torch.no_grad()
def _with_hlg(report: Report, lang: Path, batches: list[Batch]) -> None:
    words, graph = word_table(), load(lang / "HLG.pt")
    graph.lm_scores = graph.scores.clone()
    lattices = _lattices(report, graph, batches)
    tape = Tape(report.path.stem)
    drawn = [k2.random_paths(tape(lattice.clone), True, NUM_PATHS).remove_axis(0).tolist() for lattice in lattices]
    tape.close()
    report.exact("random_paths, replayed", [path[:FRAMES_DRAWN_ALIKE] for paths in drawn for path in paths])

    def texts(method: Callable[[k2.Fsa, Batch], Any], source: Source) -> list[str]:
        copies = (source(lattice.clone) for lattice in lattices)  # Some methods edit their input.
        return spelled(words, [row for pair in zip(copies, batches) for row in get_texts(only(method(*pair)))])

    for name, method in _lattice_methods().items():
        sampled = not re.match("one_best|.*whole", name)
        measure_words(report, name, partial(texts, method), references(batches), sampled)


def chars(report: Report) -> None:
    _with_hlg(report, CHAR_LANG, char_batches(k2.SymbolTable.from_file(CHAR_LANG / "tokens.txt")))


def pieces(report: Report) -> None:
    _with_hlg(report, PIECE_LANG, piece_batches())


@torch.no_grad()
def without_lexicon(report: Report) -> None:
    batches, model, attention = piece_batches(), piece_model(), AttentionDecoder()
    lattices = _lattices(report, k2.ctc_topo(NUM_PIECES - 1), batches)
    paths = [decode.one_best_decoding(lattice) for lattice in lattices]
    report.exact("get_alignments", [row for path in paths for row in get_alignments(path, "labels")])
    methods = {
        "one_best_decoding": lambda lattice, _: get_texts(decode.one_best_decoding(lattice)),
        "rescore_with_attention_decoder_no_ngram": lambda lattice, batch: get_texts(
            only(
                decode.rescore_with_attention_decoder_no_ngram(
                    lattice, NUM_PATHS, attention, attention_scale=0.3, **_encoder(batch)
                )
            )
        ),
        "ctc_greedy_search": lambda _, batch: decode.ctc_greedy_search(batch.log_probs, batch.lengths),
        "ctc_prefix_beam_search": lambda _, batch: decode.ctc_prefix_beam_search(
            batch.log_probs, batch.lengths, process_pool=ThreadPool(1)
        ),
        "ctc_prefix_beam_search_shallow_fussion": lambda _, batch: decode.ctc_prefix_beam_search_shallow_fussion(
            batch.log_probs, batch.lengths, NNLM=lm_scorer()
        ),
        "ctc_prefix_beam_search_attention_decoder_rescoring": lambda _, batch: only(
            decode.ctc_prefix_beam_search_attention_decoder_rescoring(
                batch.log_probs, attention, beam=4, attention_scale=0.3, **_encoder(batch)
            )
        ),
    }
    for name, method in methods.items():
        chosen = slice(-1, None) if "prefix" in name else slice(None)  # These are slow loops in Python.
        with report.timed():
            found = [row for pair in zip(lattices[chosen], batches[chosen]) for row in method(*pair)]
        report.words(name, model.decode(found), references(batches[chosen]))
