"""From a network's output to words."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Mapping
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from fsa.core.dense import Lengths, NetworkOutput, as_dense
from fsa.core.emissions import check_emissions, warn_of_extra_classes
from fsa.core.files import FilePath, naming
from fsa.core.fsa import Fsa
from fsa.core.symbols import SymbolTable
from fsa.decoding.best_paths import WordRules
from fsa.decoding.boost import with_boosts
from fsa.decoding.frame_lattices import FrameLattices, Steps, for_search
from fsa.decoding.graph import DecodingGraph
from fsa.decoding.pauses import PauseGate, can_pause, without_pauses
from fsa.decoding.result import DecodedBatch, Decoding
from fsa.decoding.stream import DecoderStream
from fsa.io.saved import load
from fsa.search.beam import intersect_dense_pruned
from fsa.search.stream import SearchStream
from fsa.search.utterances import checked_beam
from fsa.words.tokens import Tokens, read_tokens
from ragged.arguments import checked
from ragged.launch import eager

LM_SCALE, WORD_BONUS = 0.7, 0.0
BEAM, LATTICE_BEAM, MIN_ACTIVE, MAX_ACTIVE = 20.0, 8.0, 30, 10_000
DEFAULT_BOOST = 5.0


class Decoder:
    """Turns a CTC network's output into words, with a `graph` from `compile_hlg` or `fsa compile`, or with its file.

    A path scores its frames' log-probabilities, plus `lm_scale` times the graph's scores, plus `word_bonus` for each
    word. `boost` lists words or phrases to favour, or maps each to its bonus; they need not be in the graph. `beam`,
    `min_active` and `max_active` limit the search, as in `intersect_dense_pruned`, which runs on `device`. The
    lattice keeps the paths within `lattice_beam` of the best: 0 is fastest, and leaves no alternatives.

    A graph that holds no symbol tables, such as icefall's HLG.pt, needs `words`, and for exact times `tokens`; both
    are read by `read_tokens`. Later edits of the graph's scores do not reach the decoder.

    >>> import fsa
    >>> decoder = Decoder(fsa.compile_hlg(["<blk>", "|", "h", "i"]))
    >>> log_probs = (9 * torch.eye(4)[[2, 3, 0, 1, 3]]).log_softmax(-1)  # [frame][class]
    >>> [decoding.text for decoding in decoder([log_probs, log_probs[:2]])]
    ['hi i', 'hi']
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
        words: Tokens | None = None,
        tokens: Tokens | None = None,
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
        opened = _opened(graph, *(None if table is None else read_tokens(table) for table in (words, tokens)))
        boost = [boost] if isinstance(boost, str) else boost
        if phrases := dict(boost) if isinstance(boost, Mapping) else dict.fromkeys(boost, DEFAULT_BOOST):
            opened = with_boosts(opened, phrases)
        self._vocabulary, self._lm_scale = opened.vocabulary, lm_scale
        self._graph = for_search(opened, lm_scale, word_bonus).to(opened.acceptor.device if device is None else device)

    @property
    def device(self) -> torch.device:
        """Where the search runs."""
        return self._graph.device

    @cached_property
    def _rules(self) -> WordRules:
        return WordRules(self._vocabulary)

    @cached_property
    def _pause_blank(self) -> int | None:
        """The blank, if pauses may be shortened."""
        return self._vocabulary.blank if can_pause(self._graph, self._vocabulary.blank) else None

    @eager
    @torch.no_grad()
    def __call__(self, log_probs: NetworkOutput, lengths: Lengths | None = None) -> list[Decoding]:
        """A Decoding for each utterance of `log_probs`, which may be on any device.

        That is a padded [utterance][frame][class] tensor with its `lengths`, without which every frame counts; a
        list of [frame][class] tensors or arrays; or any other form of a network's output.
        """
        if lengths is None and isinstance(log_probs, (Tensor, np.ndarray)):
            lengths = list(log_probs.shape[1:2]) * sum(log_probs.shape[:1])
        dense = as_dense(log_probs, "log_probs", lengths)
        if dense.dim0() == 0:
            return []
        check_emissions(dense, "log_probs")
        warn_of_extra_classes(dense, self._graph, self._vocabulary.num_classes)
        dense, steps = without_pauses(dense.to(self.device), self._pause_blank)
        return self._results(intersect_dense_pruned(self._graph, dense, *self._beams, allow_partial=True), steps)

    @checked
    def stream(self, *, keep_lattice: bool = True) -> DecoderStream:
        """A DecoderStream for one utterance that arrives in chunks. Without `keep_lattice`, only its words are kept."""
        search = SearchStream(self._graph, *self._beams, keep_lattice=keep_lattice)
        gate = None if self._pause_blank is None else PauseGate(self._pause_blank, keep_lattice)
        return DecoderStream(search, self._graph, self._vocabulary, self._results, gate)

    def _results(self, lattices: Fsa, steps: Steps) -> list[Decoding]:
        return DecodedBatch(FrameLattices.of(lattices, steps), self._rules, self._beams[1], self._lm_scale).decodings()


def _opened(graph: Fsa | FilePath, words: SymbolTable | None, tokens: SymbolTable | None) -> DecodingGraph:
    if isinstance(graph, (str, os.PathLike)):
        loaded = load(graph)
        with naming(graph):
            return _opened(loaded, words, tokens)
    if graph._structure.num_fsas != 1:
        raise TypeError("graph must be one automaton, or the name of its file")
    return DecodingGraph.from_fsa(graph, words, tokens)
