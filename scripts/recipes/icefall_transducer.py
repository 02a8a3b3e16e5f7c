"""icefall's transducer searches that call k2, at the settings of its LibriSpeech recipes."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import beam_search
import torch
from icefall import ContextGraph, NgramLm
from icefall_decoding import NUM_PATHS, only
from icefall_graphs import PIECE_LANG, load, rescoring_grammar, word_table
from inputs import NUM_PIECES
from measures import Report
from networks import Transducer, lm_scorer, rnn_lm
from places import INPUTS
from replay import Source, measure_words, through
from speech import Batch, piece_batches, piece_model, references, spelled

import k2


def _search(name: str, batches: list[Batch], options_of: Callable[[Batch], dict]) -> list[Any]:
    model, search = Transducer(), getattr(beam_search, name)
    with torch.no_grad():
        return [
            only(search(model, encoder_out=batch.log_probs, encoder_out_lens=batch.lengths, **options_of(batch)))
            for batch in batches
        ]


def graph_searches(report: Report) -> None:
    batches, pieces, words = piece_batches(), piece_model(), word_table()
    trivial, lg = k2.trivial_graph(NUM_PIECES - 1), load(PIECE_LANG / "LG.pt")
    lg.scores *= 0.3
    nbest = {"num_paths": NUM_PATHS}
    ngram = {
        **nbest,
        "ngram_lm_scale_list": [0.3],
        "G": rescoring_grammar("G_3_gram"),
        "sp": pieces,
        "word_table": words,
        "oov_word": "um",  # G has no <UNK>, so a path that needs it would be dropped.
    }

    def run(name: str, graph: k2.Fsa, options_of: Callable[[Batch], dict]) -> list[Any]:
        limits = {"decoding_graph": graph, "beam": 20.0, "max_states": 64, "max_contexts": 8}
        return _search(name, batches, lambda batch: {**limits, **options_of(batch)})

    def texts(name: str, graph: k2.Fsa, options_of: Callable[[Batch], dict], source: Source) -> list[str]:
        with through(source, beam_search, "fast_beam_search"):
            found = [row for rows in run(f"fast_beam_search_{name}", graph, options_of) for row in rows]
        return spelled(words, found) if graph is lg else pieces.decode(found)

    for name, graph, options_of in [
        ("one_best", trivial, lambda _: {}),
        ("one_best", lg, lambda _: {"allow_partial": True, "ilme_scale": 0.1}),
        ("nbest", trivial, lambda _: nbest),
        ("nbest_LG", lg, lambda _: {**nbest, "allow_partial": True}),
        ("nbest_oracle", trivial, lambda batch: {**nbest, "ref_texts": pieces.encode(batch.texts)}),
        ("with_nbest_rescoring", trivial, lambda _: ngram),
        (
            "with_nbest_rnn_rescoring",
            trivial,
            lambda _: {**ngram, "rnn_lm_model": rnn_lm(), "rnn_lm_scale_list": [0.1]},
        ),
    ]:
        title = f"fast_beam_search_{name}" + (", LG" if graph is lg else "")
        measure_words(report, title, partial(texts, name, graph, options_of), references(batches), "nbest" in name)
    with report.timed():
        timed = run("fast_beam_search_one_best", trivial, lambda _: {"return_timestamps": True})
    report.exact("timestamps", [row for result in timed for row in result.timestamps])


def list_searches(report: Report) -> None:
    """These keep hypotheses in Python lists, and call k2 only for ragged tensors. One batch is enough for that."""
    batches, pieces, neural = piece_batches()[-1:], piece_model(), lm_scorer()
    bigram = NgramLm(str(INPUTS / "P.fst.txt"), backoff_id=NUM_PIECES)
    phrases = sorted({word for text in references(batches) for word in text.split() if len(word) > 5})
    boosted = ContextGraph(context_score=1.5, ac_threshold=0.2)
    boosted.build(pieces.encode(phrases), phrases)
    rescoring = {"LM": neural, "lm_scale_list": [0.1]}
    for name, options in {
        "": {"context_graph": boosted},
        "_lm_rescore": rescoring,
        "_lm_rescore_LODR": {**rescoring, "LODR_lm": SimpleNamespace(score=lambda text: -len(text) / 4), "sp": pieces},
        "_ngram_rescoring": {"ngram_lm": bigram, "ngram_lm_scale": 0.1},
        "_LODR": {"LODR_lm": bigram, "LODR_lm_scale": -0.05, "LM": neural},
        "_lm_shallow_fusion": {"LM": neural},
    }.items():
        with report.timed():
            (found,) = _search(f"modified_beam_search{name}", batches, lambda _, options=options: options)
        report.words(f"modified_beam_search{name}", pieces.decode(found), references(batches))
    with report.timed():
        (found,) = _search("keywords_search", batches, lambda _: {"keywords_graph": boosted})
    report.exact("keywords_search", [[hit.phrase, hit.timestamps] for hits in found for hit in hits])
