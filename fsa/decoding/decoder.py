"""From a network's output to words."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Mapping, Sequence

import torch
from torch import Tensor

from fsa.core.dense import DenseFsaVec, as_dense
from fsa.core.emissions import check_emissions
from fsa.core.files import FilePath, naming
from fsa.core.fsa import Fsa, assemble
from fsa.decoding.rescoring import scaled
from fsa.decoding.result import Decoding
from fsa.decoding.stream import DecoderStream
from fsa.decoding.vocabulary import Vocabulary, word_labels
from fsa.decoding.word_lattice import word_lattices
from fsa.graphs.boost import boosted
from fsa.io.saved import load
from fsa.search.beam import intersect_dense_pruned
from fsa.search.stream import SearchStream
from fsa.search.utterances import checked_beam
from ragged import RaggedTensor, from_tensors
from ragged.arguments import checked
from ragged.launch import eager

LM_SCALE, WORD_BONUS = 0.7, 0.0
BEAM, LATTICE_BEAM, MIN_ACTIVE, MAX_ACTIVE = 20.0, 8.0, 30, 10_000
DEFAULT_BOOST = 5.0


class Decoder:
    """Decodes a CTC network's output with a graph from `fsa compile` or `compile_hlg`, or with its file.

    A path scores its frames' log-probabilities, plus `lm_scale` times the graph's scores, plus `word_bonus` for each
    word. `boost` lists words or phrases to favour, or maps each to its bonus; they need not be in the graph. The search
    is `intersect_dense_pruned`, and the lattice keeps the paths within `lattice_beam` of the best: 0 is fastest,
    and leaves no alternatives. Later edits of the graph's scores do not reach the decoder.
    """

    @eager
    def __init__(
        self,
        graph: Fsa | FilePath,
        *,
        lm_scale: float = LM_SCALE,
        word_bonus: float = WORD_BONUS,
        boost: Mapping[str, float] | Iterable[str] = (),
        beam: float = BEAM,
        lattice_beam: float = LATTICE_BEAM,
        min_active: int = MIN_ACTIVE,
        max_active: int = MAX_ACTIVE,
        device: torch.device | str | None = None,
    ) -> None:
        if not (0 <= lm_scale < math.inf and math.isfinite(word_bonus)):
            raise ValueError(
                f"lm_scale must be a number from 0 up and word_bonus finite, not {lm_scale} and {word_bonus}"
            )
        if min_active < 0 or max_active < 1:
            raise ValueError(
                f"min_active must be 0 or more and max_active 1 or more, not {min_active} and {max_active}"
            )
        self._beams = checked_beam(beam, "beam"), checked_beam(lattice_beam, "lattice_beam"), min_active, max_active
        if isinstance(graph, (str, os.PathLike)):
            path, graph = graph, load(graph)
            with naming(path):
                Vocabulary(graph)
        if not isinstance(graph, Fsa) or graph._structure.num_fsas != 1:
            raise TypeError("graph must be one automaton, or the name of its file")
        per_arc = {**graph._tensor_attr, "aux_labels": word_labels(graph)}
        graph = assemble(graph._structure, graph.labels, per_arc, dict(graph._non_tensor_attr))
        boost = [boost] if isinstance(boost, str) else boost
        if phrases := dict(boost) if isinstance(boost, Mapping) else dict.fromkeys(boost, DEFAULT_BOOST):
            graph = boosted(graph, phrases)
        self._vocabulary, self._lm_scale = Vocabulary(graph), lm_scale
        self._graph = self._for_search(graph, word_bonus).to(graph.device if device is None else device)

    @torch.no_grad()
    def _for_search(self, graph: Fsa, word_bonus: float) -> Fsa:
        """With only what lattices need, so that the acoustic and LM scores can be told apart."""
        unscaled, aux_labels = graph.scores.to(torch.float32, copy=True), graph.aux_labels
        scores = scaled(unscaled, self._lm_scale)
        if word_bonus:
            is_word = ((aux_labels > 0) & (aux_labels < self._vocabulary.first_piece)).to(torch.float32)
            scores += word_bonus * (is_word.sum() if isinstance(is_word, RaggedTensor) else is_word)
        if hasattr(graph, "boost_scores"):
            scores += graph.boost_scores
        per_arc = {"scores": scores, "graph_scores": scores, "lm_scores": unscaled, "aux_labels": aux_labels}
        if hasattr(graph, "lexicon_scores"):
            per_arc["lexicon_scores"] = graph.lexicon_scores.detach()
        return assemble(graph._structure, graph.labels, per_arc, {})

    @property
    def device(self) -> torch.device:
        return self._graph.device

    @eager
    @torch.no_grad()
    def __call__(
        self,
        log_probs: Tensor | RaggedTensor | DenseFsaVec | Sequence[Tensor],
        lengths: Tensor | Sequence[int] | None = None,
    ) -> list[Decoding]:
        """A result for each utterance of [utterance][frame][class] log-probabilities, on any device.

        Without `lengths`, every frame counts. A list of [frame][class] tensors, a RaggedTensor or a DenseFsaVec
        needs none.
        """
        if isinstance(log_probs, Tensor):
            if log_probs.ndim != 3:
                shape = list(log_probs.shape)
                raise ValueError(f"log_probs must be [utterance][frame][class], not of the shape {shape}")
            lengths = [log_probs.shape[1]] * len(log_probs) if lengths is None else lengths
            dense = as_dense((log_probs, lengths), "log_probs")
        elif lengths is not None:
            raise TypeError(f"lengths go only with a padded tensor, not with a {type(log_probs).__name__}")
        elif isinstance(log_probs, Sequence):
            if not log_probs:
                return []
            dense = as_dense(from_tensors(log_probs), "log_probs")
        else:
            dense = as_dense(log_probs, "log_probs")
        check_emissions(dense, "log_probs")
        frames = intersect_dense_pruned(self._graph, dense.to(self.device), *self._beams, allow_partial=True)
        return self._results(frames)

    @checked
    def stream(self, *, keep_lattice: bool = True) -> DecoderStream:
        """Begin an utterance that arrives in chunks. Without `keep_lattice`, only its words are kept."""
        search = SearchStream(self._graph, *self._beams, keep_lattice=keep_lattice)
        return DecoderStream(search, self._graph, self._vocabulary, self._results)

    def _results(self, frames: Fsa) -> list[Decoding]:
        frames = frames.to("cpu")
        frames.am_scores = frames.scores - frames.graph_scores
        del frames.graph_scores
        frames.lexicon_scores = getattr(frames, "lexicon_scores", torch.zeros_like(frames.lm_scores))
        frames.lm_scores, frames.lm_scale = frames.lm_scores - frames.lexicon_scores, self._lm_scale
        words = word_lattices(frames, self._vocabulary, self._beams[1])
        return [Decoding(lattice, self._vocabulary) for lattice in words]
