"""Real speech to timed words, on a GPU where there is one. test_simulated.py runs this on the simulator."""

import pytest

import fsa
from examples import host_threads
from fsa.cli.corpus import Emissions, read_transcripts
from fsa.cli.demo import DATA
from fsa.decoding.errors import WordErrors
from gpu_sim import Simulator, needs_simulator


@pytest.mark.filterwarnings("ignore:skipped")
def test_the_demos_speech_decodes_to_the_same_words_and_times_as_on_one_host_thread(device):
    graph = fsa.compile_hlg(DATA / "tokens.txt", DATA / "en-20k.arpa.gz", open_vocabulary=True)
    speech, references = dict(Emissions(DATA / "emissions.npz")), read_transcripts(DATA / "text")
    with host_threads(1):
        expected = fsa.Decoder(graph)(list(speech.values()))
    decoder = fsa.Decoder(graph, device=device.type)
    found = decoder([frames.to(device) for frames in speech.values()])

    assert decoder.device == device
    assert [each.words for each in found] == [each.words for each in expected]
    ours, theirs = ([span for each in decodings for span in each.word_spans] for decodings in (found, expected))
    assert [(x.text, x.start, x.end) for x in ours] == [(x.text, x.start, x.end) for x in theirs]
    assert [x.confidence for x in ours] == pytest.approx([x.confidence for x in theirs], abs=1e-4)
    errors = WordErrors.of((references[name], each.words) for name, each in zip(speech, found))
    assert errors.errors < 0.1 * sum(map(len, references.values()))


@needs_simulator
@pytest.mark.filterwarnings("ignore:skipped")
@pytest.mark.parametrize("compiled", [True, False])
def test_a_frame_of_the_search_takes_at_most_25_barriers(compiled):
    tokens, lm = DATA / "tokens.txt", DATA / "en-20k.arpa.gz"
    frames = next(iter(dict(Emissions(DATA / "emissions.npz")).values()))[:150]
    simulator = Simulator(races=False)
    with simulator.gpu() as device:
        if compiled:
            decoder = fsa.Decoder(fsa.compile_hlg(tokens, lm), device=device)
        else:
            decoder = fsa.Decoder.from_lm(lm, tokens, device=device)
        simulator.launches.clear()
        assert decoder([frames.to(device)])[0].words
    barriers = sum(stats["barriers"].sum() for kernel, stats in simulator.launches if "Search" in kernel)
    assert len(frames) < barriers <= 25 * len(frames)
