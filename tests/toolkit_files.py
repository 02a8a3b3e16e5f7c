"""Files as other speech toolkits write them, in the current folder, and what commands print."""

import json
import math
import re
import warnings
from collections import Counter
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import torch

from fsa.cli.main import main
from speech_cases import heard

FRAME = 0.02
TINY = {"conv_dim": [8] * 7, "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1}
DECODE = "decode --graph g.pt e.npz"
ALIGN = "align e.npz --text text --format jsonl"


class Ran(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def words(self):
        assert self.status == 0, self.err
        return self.out.split()[1:]

    @property
    def record(self):
        assert self.status == 0, self.err
        return json.loads(self.out)

    @property
    def times(self):
        """Word -> its first frame and its end."""
        return {w["word"]: (round(w["start"] / FRAME), round(w["end"] / FRAME)) for w in self.record["words"]}

    def names(self, cause):
        """Whether a warning or an error names the cause."""
        return bool(re.search(rf"fsa: (warning|error): .*({cause})", self.err, re.IGNORECASE))


def run_commands(capsys, *commands):
    """Until one fails. Gives the last one's output, and all the messages."""
    messages = ""
    for command in commands:
        capsys.readouterr()
        with warnings.catch_warnings():
            warnings.simplefilter("always")
            status = main(command.split())
        out, err = capsys.readouterr()
        messages += err
        if status:
            break
    return Ran(status, out, messages)


def write(name, text):
    Path(name).write_text(text, encoding="utf-8")


def write_tokens(tokens):
    write("tokens.txt", "".join(f"{token} {i}\n" for i, token in enumerate(tokens)))


def write_vocab(tokens):
    write("vocab.json", json.dumps({token: i for i, token in enumerate(tokens)}))


def write_emissions(*args, **options):
    """The utterance `u`, as `heard` makes it."""
    np.savez("e.npz", u=heard(*args, **options).numpy())


def spelled(sentence):
    return list(sentence.replace(" ", "|"))


def true_times(sentence, step=2):
    """As `write_emissions` places the words of `spelled(sentence)`."""
    return {m[0]: (1 + step * m.start(), 2 + step * (m.end() - 1)) for m in re.finditer(r"\S+", sentence)}


def write_lm(*sentences):
    """A bigram model."""
    rows = [["<s>", *sentence.split(), "</s>"] for sentence in sentences]
    ones, twos = Counter(word for row in rows for word in row), Counter(pair for row in rows for pair in pairwise(row))
    lines = ["\\data\\", f"ngram 1={len(ones)}", f"ngram 2={len(twos)}", "", "\\1-grams:"]
    lines += [f"{-99 if w == '<s>' else math.log10(n / ones.total()):.4f}\t{w}\t-0.5" for w, n in ones.items()]
    lines += ["", "\\2-grams:", *(f"{math.log10(0.7 * n / ones[a]):.4f}\t{a} {b}" for (a, b), n in twos.items())]
    write("lm.arpa", "\n".join([*lines, "", "\\end\\", ""]))


def cues(ran):
    """The lines of each subtitle."""
    assert ran.status == 0, ran.err
    return [block.split("\n")[2:] for block in ran.out.strip().split("\n\n")]


def audio_libraries():
    return [pytest.importorskip(name) for name in ("transformers", "soundfile", "soxr")][:2]


def sound(seconds=1.0):
    return np.random.default_rng(0).uniform(-0.3, 0.3, round(16000 * seconds)).astype(np.float32)


def tiny_wav2vec2(transformers, classes, **options):
    torch.manual_seed(0)
    return transformers.Wav2Vec2ForCTC(transformers.Wav2Vec2Config(vocab_size=len(classes), **TINY, **options)).eval()


def save_model(*parts):
    for part in parts:
        part.save_pretrained("model")
