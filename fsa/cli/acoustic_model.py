"""A Hugging Face CTC model, from audio files to log-probabilities."""

import re
from typing import Any

import torch
from torch import Tensor

from fsa.core.files import FilePath, naming
from fsa.core.fsa import Fsa
from fsa.core.symbols import SymbolTable
from fsa.decoding.graph import DecodingGraph
from fsa.words.case import folded
from fsa.words.tokens import WORD_PIECE_MARK, Alphabet

# Attention costs the square of the length, so long audio is heard in pieces, each with some of its neighbours.
_PIECE_SECONDS, _CONTEXT_SECONDS = 30, 2
_BYTE_SPACE = "\u0120"  # As byte-level tokenizers write a space.
_PROBE_SECONDS = 1.6  # A whole number of frames at every usual frame rate.
_SHORTEST_SECONDS = 0.1  # Convolutions refuse less than their own width.


def _token_names(tokenizer: Any) -> dict[int, str]:
    """Id -> token, with the ends of words marked as graphs mark them: by `|`, or as sentencepiece does."""
    names = {i: token for token, i in tokenizer.get_vocab().items()}
    ordinary = {i: token for i, token in names.items() if token not in tokenizer.all_special_tokens}
    if any(re.match(r"##\w", token) for token in ordinary.values()):  # BERT's pieces mark what continues a word.
        return names | {
            i: token[2:] if re.match("##.", token) else WORD_PIECE_MARK + token for i, token in ordinary.items()
        }
    if _BYTE_SPACE in names.values() and _BYTE_SPACE in "".join(
        tokenizer.tokenize("a a")
    ):  # Maltese has it as a letter.
        return names | {i: token.replace(_BYTE_SPACE, WORD_PIECE_MARK) for i, token in ordinary.items()}
    separator = getattr(tokenizer, "word_delimiter_token", None)
    return {i: "|" if token == separator else token for i, token in names.items()}


class AcousticModel:
    def __init__(self, name: str, device: torch.device) -> None:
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

        names = _token_names(tokenizer)
        self.tokens = SymbolTable({i: names.get(i, f"<unused{i}>") for i in range(once.shape[1])})
        self.blank: int = self._model.config.pad_token_id if tokenizer.pad_token_id is None else tokenizer.pad_token_id
        self._alphabet = Alphabet(self.tokens, self.blank, None)

    def check_graph(self, graph: Fsa) -> None:
        """A graph for other tokens would decode without complaint, into nonsense."""
        vocabulary = DecodingGraph.from_fsa(graph).vocabulary
        theirs = vocabulary.tokens._id2sym if len(vocabulary.tokens) > 1 else {}
        for token, i in self._alphabet.letters.items():
            if folded(str(theirs.get(i, token))) != folded(token):
                raise ValueError(f"the graph is for another model: its token {i} is {theirs[i]!r}, not {token!r}")
        if vocabulary.blank != self.blank:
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
        samples = torch.from_numpy(soxr.resample(channels.mean(1), rate, self._rate))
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
