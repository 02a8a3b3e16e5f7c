"""The 50 utterances, in batches, longest first."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import sentencepiece
import torch
from inputs import CHARS
from measures import Report
from places import INPUTS, SPEECH
from torch import Tensor

import k2

BATCH_SIZE = 10
# The tokens that the toolkits add to a character lexicon, and the network's classes that serve for them.
_CLASS_OF = {"<eps>": "<pad>", "SIL": "|", "<eow>": "|", "SPN": "<unk>"}


class Batch(NamedTuple):
    log_probs: Tensor  # [utterance][frame][class]
    lengths: Tensor
    texts: list[str]

    @property
    def segments(self) -> Tensor:
        return torch.tensor([[i, 0, length] for i, length in enumerate(self.lengths.tolist())], dtype=torch.int32)


def _batches(path: Path) -> list[Batch]:
    texts = dict(line.split(maxsplit=1) for line in (SPEECH / "text").read_text().splitlines())
    with np.load(path) as arrays:
        frames = {name: torch.from_numpy(array).float() for name, array in arrays.items()}
    names = sorted(frames, key=lambda name: -len(frames[name]))
    return [
        Batch(
            torch.nn.utils.rnn.pad_sequence([frames[name] for name in group], batch_first=True),
            torch.tensor([len(frames[name]) for name in group]),
            [texts[name] for name in group],
        )
        for group in (names[i : i + BATCH_SIZE] for i in range(0, len(names), BATCH_SIZE))
    ]


def char_batches(tokens: k2.SymbolTable | None = None) -> list[Batch]:
    """With the network's classes in the order of a lexicon's tokens, if they are given."""
    symbols = CHARS if tokens is None else [tokens[i] for i in tokens.ids if not tokens[i].startswith("#")]
    columns = [CHARS.index(_CLASS_OF.get(symbol, symbol)) for symbol in symbols]
    return [batch._replace(log_probs=batch.log_probs[:, :, columns]) for batch in _batches(SPEECH / "emissions.npz")]


def piece_batches() -> list[Batch]:
    return _batches(INPUTS / "pieces.npz")


def piece_model() -> sentencepiece.SentencePieceProcessor:
    return sentencepiece.SentencePieceProcessor(str(INPUTS / "bpe.model"))


def references(batches: Iterable[Batch]) -> list[str]:
    return [text for batch in batches for text in batch.texts]


def spelled(words: k2.SymbolTable, rows: Iterable[list[int]]) -> list[str]:
    return [" ".join(words[word] for word in row) for row in rows]


def measure_loss(
    report: Report, name: str, batches: list[Batch], loss_of: Callable[[Batch], Tensor], pruned: bool = False
) -> None:
    """Records a loss of each batch, and its gradient with respect to the logits."""
    losses, gradients = [], []
    for batch in batches:
        logits = batch.log_probs.clone().requires_grad_()
        with report.timed():
            losses.append(loss_of(batch._replace(log_probs=logits.log_softmax(-1))).reshape(-1))
            losses[-1].sum().backward()
        gradients.append(logits.grad.flatten())
    report.numbers(name, torch.cat(losses))
    report.numbers(f"{name}, gradient", torch.cat(gradients), pruned)
