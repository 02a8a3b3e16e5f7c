"""Recordings as they come, through the command line."""

from pathlib import Path

import numpy as np
from toolkit_files import (
    audio_libraries,
    save_model,
    sound,
    tiny_wav2vec2,
    write,
    write_lm,
    write_vocab,
)

from fsa.cli.audio import Recordings
from fsa.cli.journal import file_stamp
from speech_cases import ENGLISH


def test_stereo_file_with_one_channel_inverted(run):
    """A miswired recording sounds normal, but the mean of its channels is silence."""
    transformers, soundfile = audio_libraries()
    write_vocab(ENGLISH)
    tokenizer = transformers.Wav2Vec2CTCTokenizer("vocab.json")
    save_model(tiny_wav2vec2(transformers, ENGLISH), tokenizer, transformers.Wav2Vec2FeatureExtractor())
    for name, samples in {"left": sound(), "right": -sound(), "both": np.stack([sound(), -sound()], 1)}.items():
        soundfile.write(f"{name}.wav", samples, 16000, subtype="FLOAT")
    left, right, both = (run(f"transcribe --model model {name}.wav") for name in ("left", "right", "both"))
    assert both.names("cancel") and both.words in (left.words, right.words)


def test_a_recording_too_large_to_hold_is_decoded_in_pieces_with_the_same_result(run, monkeypatch):
    transformers, soundfile = audio_libraries()
    write_vocab(ENGLISH)
    model = tiny_wav2vec2(transformers, ENGLISH)
    model.lm_head.weight.data *= 100
    save_model(model, transformers.Wav2Vec2CTCTokenizer("vocab.json"), transformers.Wav2Vec2FeatureExtractor())
    for name, seconds in {"short": 0.5, "long": 3.3}.items():
        soundfile.write(f"{name}.wav", sound(seconds), 16000)
    write("bad.wav", "text")
    write_lm("a cat sat")
    monkeypatch.setattr("fsa.cli.acoustic_model._PIECE_SECONDS", 1)
    command = "transcribe --model model --blank 0 --lm lm.arpa --format ctm short.wav long.wav bad.wav"
    whole, held, read = run(command), [], Recordings.read
    monkeypatch.setattr("fsa.cli.audio._MOST_HELD_CELLS", 50 * len(ENGLISH))
    monkeypatch.setattr(Recordings, "read", lambda self, name: held.append(name) or read(self, name))
    assert run(command)[:2] == whole[:2] and "\nlong 1 " in whole.out
    assert held == ["short", "bad"]


def test_a_models_own_language_model_that_cannot_be_read_names_the_way_round(run):
    transformers, soundfile = audio_libraries()
    write_vocab(ENGLISH)
    tokenizer = transformers.Wav2Vec2CTCTokenizer("vocab.json")
    save_model(tiny_wav2vec2(transformers, ENGLISH), tokenizer, transformers.Wav2Vec2FeatureExtractor())
    soundfile.write("u.wav", sound(), 16000)
    before = file_stamp("model")
    Path("model/language_model").mkdir()
    write("model/language_model/lm.bin", "version https://git-lfs.github.com/spec/v1\n")
    assert run("transcribe --model model u.wav").names("lm.bin.*--no-lm")
    assert file_stamp("model") != before  # So --resume would not mix the results of the two.
