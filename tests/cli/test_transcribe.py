"""The real model, which is downloaded once, on the LibriVox clips of Debian's pocketsphinx-testdata."""

import json
from pathlib import Path

import numpy as np
import pytest

from fsa.cli.corpus import read_transcripts
from fsa.cli.demo import DATA
from fsa.cli.main import main
from fsa.decoding.errors import WordErrors

soundfile, soxr = pytest.importorskip("soundfile"), pytest.importorskip("soxr")
pytest.importorskip("transformers")

CLIPS = sorted(Path("/usr/share/pocketsphinx/test/data/librivox").glob("*.wav"))
TRANSCRIBE = ["transcribe", "--model", "facebook/wav2vec2-base-960h"]
REFERENCES = list(read_transcripts(DATA / "text").values())

pytestmark = pytest.mark.skipif(not CLIPS, reason="needs pocketsphinx-testdata")


def test_clips_are_transcribed_with_a_language_model(capsys):
    assert main([*TRANSCRIBE, "--lm", str(DATA / "en-20k.arpa.gz"), *map(str, CLIPS)]) == 0
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert [line[0] for line in lines] == [clip.stem for clip in CLIPS]
    errors = WordErrors.of(zip(REFERENCES, (line[1:] for line in lines)))
    assert errors.errors <= 0.1 * errors.words


def test_any_sample_rate_and_length_work_and_a_bad_file_is_skipped(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("fsa.cli.acoustic_model._PIECE_SECONDS", 4)
    samples, rate = soundfile.read(CLIPS[1])
    stereo = soxr.resample(np.concatenate([samples, samples]), rate, 44100)[:, None] * [1.0, 0.5]
    soundfile.write(tmp_path / "said twice.flac", stereo, 44100)
    soundfile.write(tmp_path / "empty.wav", samples[:0], 8000)
    (tmp_path / "broken.wav").write_text("not audio")
    assert main([*TRANSCRIBE, "--format", "jsonl", *map(str, sorted(tmp_path.iterdir()))]) == 1
    out, err = capsys.readouterr()
    empty, twice = map(json.loads, out.splitlines())
    assert "broken.wav: this cannot be read as audio" in err
    assert (empty["text"], twice["id"]) == ("", "said_twice")
    assert WordErrors.of([(REFERENCES[1] * 2, twice["text"].lower().split())]).errors <= 2
    first, second = (word["start"] for word in twice["words"] if word["word"] == "YOUNG")
    assert second - first == pytest.approx(len(samples) / rate, abs=0.05)
