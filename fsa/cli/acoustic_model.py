"""A Hugging Face CTC model, from audio files to log-probabilities."""

import warnings
from typing import Any

import torch
from torch import Tensor

from fsa.core.files import FilePath, naming
from fsa.core.fsa import Fsa
from fsa.core.symbols import SymbolTable
from fsa.decoding.graph import DecodingGraph
from fsa.words.case import folded
from fsa.words.pretrained import lexicon_for

# Attention costs the square of the length, so long audio is heard in pieces, each with some of its neighbours.
_PIECE_SECONDS, _CONTEXT_SECONDS = 30, 2
_PROBE_SECONDS = 1.6  # A whole number of frames at every usual frame rate.
_SHORTEST_SECONDS = 0.1  # Convolutions refuse less than their own width.


def _mixed(channels: Any, path: FilePath) -> Any:
    """The mean of [sample][channel]. Where that would cancel the sound, those opposed to the loudest are inverted."""
    mean, energies = channels.mean(1), (channels**2).sum(0)
    if not 2 * len(energies) * (mean**2).sum() < energies.mean():  # Unrelated channels would keep twice as much.
        return mean
    warnings.warn(f"{path}: its channels are out of phase and would cancel, so one is inverted", stacklevel=1)
    is_opposed = channels[:, energies.argmax()] @ channels < 0
    return (channels * (1 - 2 * is_opposed).astype(channels.dtype)).mean(1)


class AcousticModel:
    def __init__(self, name: str, device: torch.device, blank: int | str | None = None) -> None:
        try:
            import soundfile  # noqa: F401
            import soxr  # noqa: F401
            import transformers
        except ImportError as error:
            raise RuntimeError(f"{error.name} is not installed; install ragged-fsa with the extra [audio]") from None
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        with naming(name):
            model, loaded = transformers.AutoModelForCTC.from_pretrained(
                name, trust_remote_code=False, output_loading_info=True
            )
            # transformers fills these in at random. The mask's embedding serves only in training.
            if missing := sorted(key for key in loaded["missing_keys"] if not key.endswith("masked_spec_embed")):
                raise ValueError(f"the model has no weights for {missing[0]}; give one that is fine-tuned for CTC")
            self._model = model.to(device).eval()
            self._features = transformers.AutoFeatureExtractor.from_pretrained(name, trust_remote_code=False)
            tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        self._rate: int = self._features.sampling_rate

        probe = round(_PROBE_SECONDS * self._rate)
        once, twice = (self._hear(torch.zeros(size, device="cpu")) for size in (probe, 2 * probe))
        self._hop = round(probe / (len(twice) - len(once)))
        self.frame_seconds = self._hop / self._rate

        self.lexicon = lexicon_for(tokenizer, self._model.config, once.shape[1], blank)
        self.tokens: SymbolTable = self.lexicon.tokens
        self.blank = self.lexicon.blank

    def check_graph(self, graph: Fsa) -> None:
        """A graph for other tokens would decode without complaint, into nonsense."""
        vocabulary = DecodingGraph.from_fsa(graph).vocabulary
        theirs = vocabulary.texts
        for i, text in self.lexicon._alphabet.texts.items():
            is_named = len(vocabulary.tokens) > 1 and i in vocabulary.tokens and i != vocabulary.blank
            if is_named and folded(theirs.get(i, "")) != folded(text):
                raise ValueError(
                    f"the graph is for another model: its token {i} is {vocabulary.tokens[i]!r}, not {self.tokens[i]!r}"
                )
        if vocabulary.blank != self.blank and not vocabulary.guesses_blank:
            raise ValueError(f"the graph's blank is token {vocabulary.blank}, but the model's is {self.blank}")

    @torch.no_grad()
    def _hear(self, samples: Tensor) -> Tensor:
        inputs = self._features(samples.numpy(), sampling_rate=self._rate, return_tensors="pt")
        return self._model(**inputs.to(self._model.device, self._model.dtype)).logits[0].float().log_softmax(-1).cpu()

    def _samples(self, path: FilePath) -> Tensor:
        import soundfile
        import soxr

        with open(path, "rb") as file:
            try:
                channels, rate = soundfile.read(file, dtype="float32", always_2d=True)
            except soundfile.LibsndfileError as error:
                raise ValueError(f"{path}: this cannot be read as audio: {error.error_string}") from None
        samples = torch.from_numpy(soxr.resample(_mixed(channels, path), rate, self._rate))
        if not samples.isfinite().all():
            raise ValueError(f"{path}: the audio holds NaN or infinite samples")
        return samples

    def log_probs(self, path: FilePath) -> Tensor:
        """[frame][class], for a file at any sample rate. Its channels are averaged."""
        samples, hop = self._samples(path), self._hop
        if len(samples) < _SHORTEST_SECONDS * self._rate:
            return torch.zeros((0, len(self.tokens)), device="cpu")
        piece, context = (round(seconds / self.frame_seconds) for seconds in (_PIECE_SECONDS, _CONTEXT_SECONDS))
        parts = []
        for first in range(0, len(samples) // hop, piece):
            before = min(first, context)
            parts.append(self._hear(samples[(first - before) * hop : (first + piece + context) * hop])[before:][:piece])
        return torch.cat(parts)
