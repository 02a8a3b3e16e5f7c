"""A Hugging Face CTC model, from audio files to log-probabilities."""

from collections.abc import Sequence

import torch
from torch import Tensor

from fsa.core.files import FilePath, naming
from fsa.core.symbols import SymbolTable
from fsa.graphs.lexicon import Lexicon
from fsa.graphs.tokens import WORD_PIECE_MARK, case_of, in_case

# Attention costs the square of the length, so long audio is heard in pieces, each with some of its neighbours.
_PIECE_SECONDS, _CONTEXT_SECONDS = 30, 2
_PROBE_SECONDS = 1.6  # A whole number of frames at every usual frame rate.
_SHORTEST_SECONDS = 0.1  # Convolutions refuse less than their own width.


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
            self._model = transformers.AutoModelForCTC.from_pretrained(name).to(device).eval()
            self._features = transformers.AutoFeatureExtractor.from_pretrained(name)
            self._tokenizer = tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        self._rate: int = self._features.sampling_rate

        probe = round(_PROBE_SECONDS * self._rate)
        once, twice = (self._hear(torch.zeros(size, device="cpu")) for size in (probe, 2 * probe))
        self._hop = round(probe / (len(twice) - len(once)))
        self.frame_seconds = self._hop / self._rate

        separator = getattr(tokenizer, "word_delimiter_token", None)
        names = {i: "|" if token == separator else token for token, i in tokenizer.get_vocab().items()}
        self.tokens = SymbolTable({i: names.get(i, f"<unused{i}>") for i in range(once.shape[1])})
        self.blank: int = self._model.config.pad_token_id if tokenizer.pad_token_id is None else tokenizer.pad_token_id

    def lexicon(self, words: Sequence[str]) -> Lexicon | None:
        """The tokenizer's own spellings, where tokens are word pieces. Letters need no lexicon."""
        names = [str(token) for token in self.tokens]
        if not any(name.startswith(WORD_PIECE_MARK) for name in names):
            return None
        case = case_of("".join(name for name in names if name[0] not in "<["))
        spellings = ((word, self._tokenizer.tokenize(in_case(word, case))) for word in words if word[0] != "<")
        usable = set(names) - {*self._tokenizer.all_special_tokens, self.tokens[self.blank]}
        entries = [(word, pieces) for word, pieces in spellings if pieces and usable.issuperset(pieces)]
        return Lexicon(entries, self.tokens, blank=self.blank)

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
