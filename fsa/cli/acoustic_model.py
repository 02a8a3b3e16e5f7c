"""A Hugging Face CTC model, from samples to log-probabilities."""

import difflib
import json
import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fsa.core.files import naming, read_text
from fsa.core.fsa import Fsa
from fsa.core.symbols import SymbolTable
from fsa.decoding.graph import DecodingGraph
from fsa.words.case import folded
from fsa.words.pretrained import lexicon_for

# Attention costs the square of the length, so long audio is heard in pieces, each with some of its neighbours.
_PIECE_SECONDS, _CONTEXT_SECONDS = 30, 2
_PROBE_SECONDS = 1.6  # A whole number of frames at every usual frame rate.
_SHORTEST_SECONDS = 0.1  # Convolutions refuse less than their own width.
_WEIGHTS = {"alpha": "lm_scale", "beta": "word_bonus"}  # pyctcdecode's are on natural logs too.


def _choose_language(model: Any, tokenizer: Any, language: str) -> None:
    vocabularies = getattr(tokenizer, "vocab", {})
    known = [code for code, tokens in vocabularies.items() if isinstance(tokens, dict)]
    if not known:
        raise ValueError("this model has one set of tokens for all that it hears, so it takes no --language")
    if language not in known:
        near = difflib.get_close_matches(language.lower(), known, 5, 0.5) or known[:5]
        raise ValueError(f"{language!r} is not among the model's {len(known):,} languages, such as {', '.join(near)}")
    tokenizer.set_target_lang(language)
    if getattr(model.config, "adapter_attn_dim", None) is not None:
        model.load_adapter(language)
    elif len(known) > 1:
        raise ValueError("this model has tokens for several languages, but no adapters to choose among")


class AcousticModel:
    def __init__(
        self, name: str, device: torch.device, blank: int | str | None = None, language: str | None = None
    ) -> None:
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
            self._features = transformers.AutoFeatureExtractor.from_pretrained(name, trust_remote_code=False)
            tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
            if language is not None:
                _choose_language(model, tokenizer, language)
            self._name, self._model = name, model.to(device).eval()
        self.rate: int = self._features.sampling_rate

        probe = round(_PROBE_SECONDS * self.rate)
        once, twice = (self._hear(np.zeros(size, np.float32)) for size in (probe, 2 * probe))
        self._hop = round(probe / (len(twice) - len(once)))
        self.frame_seconds = self._hop / self.rate

        self.lexicon = lexicon_for(tokenizer, self._model.config, once.shape[1], blank)
        self.tokens: SymbolTable = self.lexicon.tokens
        self.blank = self.lexicon.blank

    def own_language_model(self) -> tuple[Path | None, dict[str, float]]:
        """The file in the model's folder language_model, as pyctcdecode saves one, and the weights that go with it."""
        folder = Path(self._name)
        if not folder.is_dir():
            from huggingface_hub import snapshot_download

            folder = Path(snapshot_download(self._name, allow_patterns=["config.json", "language_model/*"]))
        folder /= "language_model"
        files = sorted(path for path in folder.glob("[!.]*") if {*path.suffixes} & {".arpa", ".bin", ".binary", ".lm"})
        if not files or not (attributes := folder / "attrs.json").exists():
            return next(iter(files), None), {}
        text = read_text(attributes)
        with naming(attributes):
            stored = json.loads(text)
            if not isinstance(stored, dict):
                raise ValueError("expected a JSON object")
            weights = {ours: stored[theirs] for theirs, ours in _WEIGHTS.items() if theirs in stored}
            if not all(isinstance(weight, (int, float)) and math.isfinite(weight) for weight in weights.values()):
                raise ValueError("alpha and beta must be numbers")
        return files[0], weights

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
    def _hear(self, samples: np.ndarray) -> Tensor:
        inputs = self._features(samples, sampling_rate=self.rate, return_tensors="pt")
        return self._model(**inputs.to(self._model.device, self._model.dtype)).logits[0].float().log_softmax(-1).cpu()

    def pieces(self, blocks: Iterable[np.ndarray]) -> Iterator[Tensor]:
        """`log_probs`, a piece at a time."""
        piece, context = (round(seconds / self.frame_seconds) for seconds in (_PIECE_SECONDS, _CONTEXT_SECONDS))
        blocks, hop = iter(blocks), self._hop
        held, before = np.zeros(0, np.float32), 0  # The samples from `before` frames ahead of the next piece.
        while True:
            wanted = (before + piece + context) * hop
            while len(held) < wanted and (block := next(blocks, None)) is not None:
                held = np.concatenate([held, block])
            if len(held) // hop <= before or len(held) < _SHORTEST_SECONDS * self.rate:
                return
            yield self._hear(held[:wanted])[before:][:piece]
            following = min(before + piece, context)
            held, before = held[(before + piece - following) * hop :], following

    def log_probs(self, blocks: Iterable[np.ndarray]) -> Tensor:
        """[frame][class], for blocks of samples at the model's `rate`. Only a piece of them is held at a time."""
        frames = bytearray()  # It grows in place, where joining tensors would hold all of them twice.
        for piece in self.pieces(blocks):
            frames += piece.numpy().tobytes()
        return torch.from_numpy(np.frombuffer(frames, np.float32)).view(-1, len(self.tokens))
