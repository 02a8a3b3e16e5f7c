"""The memory that a command needs for an hour of audio, beyond what it has needed after the first minute.

    python benchmarks/long_audio.py [--classes 5000] transcribe --lm lm.arpa.gz --format ctm

The network is a tiny one, and its output is replaced by that of the speech data, repeated. The audio is stereo at
44.1 kHz, and takes 640 MB of a temporary folder.
"""

import argparse
import json
import resource
import tempfile
from itertools import cycle
from pathlib import Path

import numpy as np
import soundfile
import torch
import transformers
from workloads import SPEECH

import fsa
from fsa.cli.acoustic_model import AcousticModel
from fsa.cli.corpus import Emissions, read_transcripts
from fsa.cli.main import main

SECONDS, RATE, FRAMES_A_SECOND = 3600, 44100, 50
TINY = {"conv_dim": [4] * 7, "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1}


def peak():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024


def write_files(folder, num_classes, speech):
    tokens = list(fsa.read_tokens(SPEECH / "tokens.txt"))
    tokens += [chr(0x4E00 + i) for i in range(num_classes - len(tokens))]
    (folder / "vocab.json").write_text(json.dumps({token: i for i, token in enumerate(tokens)}))
    config = transformers.Wav2Vec2Config(vocab_size=len(tokens), intermediate_size=4, **TINY)
    tokenizer = transformers.Wav2Vec2CTCTokenizer(str(folder / "vocab.json"))
    for part in (transformers.Wav2Vec2ForCTC(config), tokenizer, transformers.Wav2Vec2FeatureExtractor()):
        part.save_pretrained(folder)
    with soundfile.SoundFile(folder / "hour.wav", "w", RATE, 2) as file:
        second = np.random.default_rng(0).integers(-9000, 9000, (RATE, 2), np.int16)
        for _ in range(SECONDS):
            file.write(second)
    transcripts, names, words, left = read_transcripts(SPEECH / "text"), cycle(speech), [], SECONDS * FRAMES_A_SECOND
    while (left := left - len(speech[name := next(names)])) > 0:
        words += transcripts[name]
    (folder / "hour.txt").write_text(" ".join(words))


def replace_output(frames, peaks):
    """`peaks` gets the peak after each piece of 30 s."""
    heard = AcousticModel.pieces

    def pieces(model, blocks):
        done = 0
        for piece in heard(model, blocks):
            piece.fill_(-30)[:, : frames.shape[1]] = frames[torch.arange(done, done + len(piece)) % len(frames)]
            done += len(piece)
            peaks.append(peak())
            yield piece

    AcousticModel.pieces = pieces


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--classes", type=int, default=32)
    parser.add_argument("command", nargs=argparse.REMAINDER)
    args, speech, peaks = parser.parse_args(), dict(Emissions(SPEECH / "emissions.npz", normalises=True)), []
    with tempfile.TemporaryDirectory() as name:
        write_files(Path(name), args.classes, speech)
        replace_output(torch.cat(list(speech.values())), peaks)
        if status := main([*args.command, "--model", name, f"{name}/hour.wav", "-o", f"{name}/result"]):
            raise SystemExit(status)
    print(f"{peak()} MB in all, {peak() - peaks[1]} MB more than after a minute")
