"""Output that is flat, silent for long, or from another model; and what a decode costs as its batch grows."""

import copy
import math
import os
import pickle
import sys
import warnings
from multiprocessing.reduction import ForkingPickler

import numpy as np
import pytest
import torch

import fsa
import oracle
from examples import TOKENS, spoken
from fsa.cli.corpus import Emissions, read_transcripts
from fsa.cli.demo import DATA
from fsa.decoding import pauses, word_lattice
from gpu_sim import counting
from pretended_gpu import pretended_gpu

TABLE = fsa.SymbolTable.from_str(TOKENS)


@pytest.fixture(scope="module")
def english():
    return fsa.compile_hlg(DATA / "tokens.txt", DATA / "en-20k.arpa.gz", open_vocabulary=True)


@pytest.fixture(scope="module")
def clips():
    return [frames for _, frames in Emissions(DATA / "emissions.npz")]


def pause(frames, classes, chance=0.98):
    row = torch.full((classes,), (1 - chance) / (classes - 1))
    row[0] = chance
    return row.log().expand(frames, classes)


def times(spans):
    return [(span.text, span.start, span.end) for span in spans]


def test_word_times_from_a_network_early_in_training():
    """500 word pieces; the right class leads with a probability near a third."""
    torch.manual_seed(0)
    pieces = ["<blk>", *("▁" * (i % 2) + "".join(chr(97 + int(d)) for d in str(i)) for i in range(1, 500))]
    said = torch.randint(1, 500, (200,)) * (torch.arange(200) % 4 == 0)
    frames = (torch.randn(200, 500) + 6 * torch.eye(500)[said]).log_softmax(-1)
    graph = fsa.compile_hlg(pieces)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "the network is unsure")
        (result,) = fsa.Decoder(graph)([frames])
        assert [span.text for span in result.word_spans] == result.words != []
    greedy = "".join(pieces[token] for token in frames.argmax(1).unique_consecutive().tolist() if token)
    assert result.words == greedy.replace("▁", " ").split()
    frame_lattice = fsa.intersect_dense_pruned(graph, [frames], 20, 8, 30, 10_000)
    assert result.lattice.num_arcs <= word_lattice.NARROWED_WAYS * frame_lattice.num_arcs


def test_a_narrowed_lattice_warns_and_keeps_the_best_path_and_only_true_ones(monkeypatch):
    decoder = fsa.Decoder(fsa.compile_hlg(TABLE), lattice_beam=3)
    frames = torch.randn(2, 9, 5, generator=torch.Generator().manual_seed(0)).log_softmax(-1)
    whole = decoder(frames)[1].nbest(10**6)
    for name, value in {"FREE_WORK": 0, "WORK_PER_LINK": 0, "NARROWED_WAYS": 1}.items():
        monkeypatch.setattr(word_lattice, name, value)
    with pytest.warns(match="unsure of so much") as caught:
        narrowed = [each.lattice for each in decoder(frames)][1]
    assert len(caught) == 1
    found = [
        (" ".join(narrowed.labels_sym[word] for word in words if word), score)
        for words, score in oracle.listing(narrowed)
    ]
    assert max(found, key=lambda pair: pair[1]) == (whole[0].text, pytest.approx(whole[0].score))
    best = {each.text: each.score for each in fsa.Decoder(fsa.compile_hlg(TABLE), lattice_beam=0)(frames)[1].nbest(1)}
    assert best == {whole[0].text: whole[0].score}
    assert 1 < len(dict(found)) < len(whole)


def test_flattened_speech_has_a_lattice_in_proportion(english, clips):
    frames = (0.1 * clips[0][:100]).log_softmax(-1)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "the network is unsure")
        (decoding,) = fsa.Decoder(english)([frames])
        assert [span.text for span in decoding.word_spans] == decoding.words
    best = fsa.shortest_path(decoding.lattice)
    assert best.scores.sum().item() == pytest.approx(decoding.best.score)


@pytest.mark.kernels
@pytest.mark.parametrize("size", [1, 4, 1000])
def test_a_shortened_pause_changes_no_word_time_or_score(device, monkeypatch, size):
    monkeypatch.setattr(pauses, "MARGIN", 3)
    parts = [pause(9, 5), spoken("a|b", TABLE), pause(6, 5), spoken("c|", TABLE), pause(7, 5), spoken("ab|", TABLE)]
    frames = torch.cat([*parts, pause(20, 5), spoken("c", TABLE), pause(11, 5)])
    graph = fsa.compile_hlg(TABLE)
    decoder = fsa.Decoder(graph, lattice_beam=4, device=device)
    _, decoding = decoder([frames[:30], frames])
    assert times(decoding.word_spans) == [("a", 9, 10), ("bc", 11, 19), ("ab", 27, 29), ("c", 50, 51)]
    assert decoding.best.am_score == pytest.approx(frames.amax(1).sum().item(), abs=1e-4)
    assert decoding.lattice.end_frames.max() == len(frames)
    assert len(decoding._path.tokens) == len(frames) + 1 - (2 + 0 + 13 + 4)
    assert times(decoding.rescored(lambda texts: [0.0] * len(texts)).token_spans) == times(decoding.token_spans)
    stream = decoder.stream()
    for chunk in frames.split(size):
        stream.feed(chunk)
    online = stream.finish()
    assert (online.word_spans, online.token_spans, online.best) == (
        decoding.word_spans,
        decoding.token_spans,
        decoding.best,
    )


@pytest.mark.parametrize("keep_lattice", [False, True])
def test_the_search_never_sees_the_depth_of_an_hour_of_silence(english, clips, monkeypatch, keep_lattice):
    decoder, searched, feed = fsa.Decoder(english), [], fsa.SearchStream.feed
    monkeypatch.setattr(fsa.SearchStream, "feed", lambda self, x: (searched.append(len(x)), feed(self, x))[1])
    stream = decoder.stream(keep_lattice=keep_lattice)
    for chunk in [clips[1], *[pause(1000, 32)] * 180, clips[1]]:
        stream.feed(chunk)
    stream.feed(final=True)
    assert sum(searched) <= 2 * (len(clips[1]) + pauses.MARGIN) + 1
    assert stream.words == 2 * decoder([clips[1]])[0].words
    if keep_lattice:
        spans = stream.finish().word_spans
        assert spans[len(spans) // 2].start == spans[0].start + len(clips[1]) + 180_000


def test_confidences_tell_right_words_from_wrong_for_every_speaker(speech, english):
    emissions, references = np.load(speech / "emissions.npz"), read_transcripts(speech / "text")
    rows = []
    for name, decoding in zip(references, fsa.Decoder(english)([emissions[name] for name in references])):
        marks = oracle.matched_words(references[name], decoding.words)
        rows += [(int(name.split("-")[0]), mark, span.confidence) for mark, span in zip(marks, decoding.word_spans)]
    speakers, right, confidences = np.array(rows).T

    def normalised_cross_entropy(chosen):
        def entropy(chance):
            return -np.log(np.where(right[chosen], chance, 1 - chance)).sum()

        return 1 - entropy(confidences[chosen]) / entropy(right[chosen].mean())

    assert normalised_cross_entropy(speakers > 0) >= 0.33
    assert min(normalised_cross_entropy(speakers == speaker) for speaker in set(speakers)) > 0.15


def test_classes_that_the_graph_lacks_get_a_warning_only_if_they_hold_probability():
    decoder, frames = fsa.Decoder(fsa.compile_hlg(TABLE)), spoken("a_b|_c", TABLE)
    padded = torch.nn.functional.pad(frames, (0, 3), value=-30)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert decoder(torch.stack([padded, padded.flip(1)]), [6, 0])[0].text == "ab c"
    blank_last = padded[:, [7, 1, 2, 3, 4, 5, 6, 0]]
    for decode in (lambda: decoder([blank_last]), lambda: decoder.stream().feed(blank_last)):
        with pytest.warns(match="8 classes and the graph only 5 tokens"):
            decode()


def test_results_cross_between_processes_with_no_open_files(english, clips):
    results = [*fsa.Decoder(english)(clips), *fsa.align(clips[:1], None, [[5]])]
    before = len(os.listdir("/proc/self/fd"))
    sent = [bytes(ForkingPickler.dumps(result)) for result in results]
    received = list(map(pickle.loads, sent))
    assert len(os.listdir("/proc/self/fd")) == before
    assert max(map(len, sent)) < 100_000  # Without the vocabulary.
    assert received.pop().tokens == results.pop().tokens
    for twin, result in zip([*received, *map(copy.copy, results)], 2 * results):
        assert (twin.best, twin.nbest(3), twin.token_spans) == (result.best, result.nbest(3), result.token_spans)
        assert twin.word_spans == result.word_spans


def test_a_result_does_not_depend_on_its_batch(english, clips):
    decoder = fsa.Decoder(english)
    for clip, together in zip(clips, decoder(clips)):
        (alone,) = decoder([clip])
        assert (alone.word_spans, alone.best) == (together.word_spans, together.best)
        assert (fsa.to_str(alone.lattice), alone.lattice.labels_sym) == (
            fsa.to_str(together.lattice),
            together.lattice.labels_sym,
        )


def test_text_builds_no_word_lattice_and_one_request_builds_the_batchs(english, clips, monkeypatch):
    built, build = [], fsa.decoding.result.word_lattices
    monkeypatch.setattr(fsa.decoding.result, "word_lattices", lambda *given: built.append(1) or build(*given))
    results = fsa.Decoder(english)(clips)
    assert all(each.text and each.tokens and each.best.score > -math.inf for each in results) and not built
    assert all(each.lattice.num_arcs and each.word_spans for each in results) and len(built) == 1


def python_calls(job):
    events = []
    sys.setprofile(lambda _, event, __: events.append(event))
    try:
        job()
    finally:
        sys.setprofile(None)
    return events.count("call") + events.count("c_call")


def test_the_calls_kernels_and_waits_of_a_decode_to_text_do_not_grow_with_the_batch(english, clips):
    batches = [[clips[i % 2][:120] for i in range(size)] for size in (2, 200)]
    decoder = fsa.Decoder(english)
    decoder(batches[0])
    few, many = (python_calls(lambda batch=batch: [each.text for each in decoder(batch)]) for batch in batches)
    assert many <= few + 20
    totals = []
    with pretended_gpu() as device:
        decoder = fsa.Decoder(english, device=device)
        for batch in [batches[0], *batches]:
            on_device = [clip.to(device) for clip in batch]
            with counting() as costs:
                assert all(each.text for each in decoder(on_device))
            totals.append(costs.totals())
    assert all(at_200 <= at_2 + 2 for at_2, at_200 in zip(totals[1], totals[2])), totals
    launches, torch_kernels, waits = totals[2]
    assert launches + torch_kernels <= 30 and waits <= 6
