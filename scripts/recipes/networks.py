"""Small stand-ins for the networks that icefall's searches call. Their weights are the same under any torch."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from icefall.rnn_lm.model import RnnLmModel
from inputs import NUM_PIECES
from places import INPUTS
from torch import Tensor, nn

SOS_EOS = 1


def _bigram() -> Tensor:
    return torch.from_numpy(np.load(INPUTS / "bigram.npy"))


class AttentionDecoder:
    """Scores tokens by the word-piece bigram, through both of icefall's interfaces."""

    def __init__(self) -> None:
        self.bigram = _bigram()

    def nll(self, token_ids: list[list[int]], **_: Any) -> Tensor:
        rows = [-self.bigram[[SOS_EOS, *row], [*row, SOS_EOS]] for row in token_ids]
        return nn.utils.rnn.pad_sequence(rows, batch_first=True)

    decoder_nll = nll


class _Predictor(nn.Module):
    context_size, vocab_size, blank_id = 2, NUM_PIECES, 0

    def __init__(self) -> None:
        super().__init__()
        bigram = _bigram()
        logits = 0.3 * (bigram - bigram.mean(1, keepdim=True))
        logits[:, self.blank_id] = 0
        self.logits = nn.Parameter(logits)

    def forward(self, contexts: Tensor, need_pad: bool) -> Tensor:
        return self.logits[contexts[:, -1:]] + 0.1 * self.logits[contexts[:, :1].clamp(min=0)]


class _Joiner(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encoder_proj = self.decoder_proj = nn.Identity()

    def forward(self, encoder_out: Tensor, decoder_out: Tensor, project_input: bool) -> Tensor:
        return encoder_out + decoder_out


class Transducer(nn.Module):
    """Adds bigram scores to the word-piece frames, which serve as the encoder's output."""

    def __init__(self) -> None:
        super().__init__()
        self.decoder, self.joiner = _Predictor(), _Joiner()


def rnn_lm() -> RnnLmModel:
    """icefall's own model, untrained."""
    model, random = RnnLmModel(NUM_PIECES, embedding_dim=16, hidden_dim=16, num_layers=1), np.random.RandomState(0)
    for _, weights in sorted(model.named_parameters()):
        weights.data = torch.from_numpy(random.normal(0, 0.3, weights.shape)).float()
    return model.eval()


def lm_scorer() -> SimpleNamespace:
    """As icefall's LmScorer, which would load a checkpoint."""
    model = rnn_lm()
    return SimpleNamespace(lm=model, lm_type="rnn", lm_scale=0.1, score_token=model.score_token)
