"""Small networks' outputs, language models and commands, for tests of tokens and text."""

import io
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch

import fsa
from fsa.cli.main import main

LATIN = [*"abcdefghijklmnopqrstuvwxyz'"]
ENGLISH = ["<pad>", "<s>", "</s>", "<unk>", "|", *LATIN]


def heard(classes, said, blank=0, step=2):
    """[frame][class]. Item i of `said`, a class's name or a dict of names and logits, is at frame 1 + step * i."""
    logits = torch.rand(1 + step * len(said), len(classes), generator=torch.Generator().manual_seed(1))
    logits[:, blank] = 15
    for i, item in enumerate(said):
        logits[1 + step * i, blank] = 0
        for name, logit in (item if isinstance(item, dict) else {item: 15}).items():
            logits[1 + step * i, classes.index(name)] = logit
    return logits.log_softmax(1)


def model_of(*sentences):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return fsa.train_lm(sentences, 2)


def decoders(tokens, lm, **options):
    """One with a compiled graph, and one that asks the model."""
    return fsa.Decoder(fsa.compile_hlg(tokens, lm, open_vocabulary=True), **options), fsa.Decoder.from_lm(
        lm, tokens, **options
    )


def greedy(tokens, frames):
    return fsa.Decoder(fsa.compile_hlg(tokens))([frames])[0]


def timed(spans):
    return [(span.text, span.start, span.end) for span in spans]


def aligned(tokens, frames, transcript):
    (result,) = fsa.align(
        [frames], None, [transcript], tokens if isinstance(tokens, fsa.Lexicon) else fsa.Lexicon((), tokens)
    )
    assert result.error is None
    return timed(result.words)


def sentencepiece_file(folder, sentences, size, **options):
    """A trained model's file, the model, and its pieces. The first is the blank."""
    sentencepiece, data = pytest.importorskip("sentencepiece"), io.BytesIO()
    options |= {"user_defined_symbols": ["<blk>"], "unk_id": 1, "bos_id": -1, "eos_id": -1, "minloglevel": 2}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(sentences * 9),
        model_writer=data,
        model_type="bpe",
        vocab_size=size,
        hard_vocab_limit=False,
        **options,
    )
    (folder / "pieces.model").write_bytes(data.getvalue())
    model = sentencepiece.SentencePieceProcessor(model_proto=data.getvalue())
    return folder / "pieces.model", model, [model.id_to_piece(i) for i in range(len(model))]


def command(capsys, line, tokens=None, frames=None, text=None):
    """What a command prints to stdout and stderr, run beside tokens.txt, speech.npz and text for the utterance u."""
    if tokens is not None:
        Path("tokens.txt").write_text("".join(f"{name} {i}\n" for i, name in enumerate(tokens)), encoding="utf-8")
    if frames is not None:
        np.savez("speech.npz", u=frames.numpy())
    if text is not None:
        Path("text").write_text(f"u {text}\n", encoding="utf-8")
    capsys.readouterr()
    status, (out, err) = main(line.split()), capsys.readouterr()
    assert status == 0, err
    return out, err
