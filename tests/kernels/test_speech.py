"""Real speech to timed words, on a GPU where there is one. test_simulated.py runs this on the simulator."""

import pytest

import fsa
from examples import host_threads
from fsa.cli.corpus import Emissions, read_transcripts
from fsa.cli.demo import DATA
from fsa.decoding.errors import WordErrors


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
