"""From a network's output to words."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fsa.core.dense import DenseFsaVec, Lengths, NetworkOutput, as_dense
from fsa.core.emissions import check_emissions, warn_of_extra_classes
from fsa.core.files import FilePath, naming
from fsa.core.fsa import Fsa
from fsa.core.symbols import SymbolTable
from fsa.decoding.best_paths import WordRules
from fsa.decoding.boost import with_boosts
from fsa.decoding.frame_lattices import Searched, Steps, for_search
from fsa.decoding.grammar_graph import compile_grammar
from fsa.decoding.graph import DecodingGraph
from fsa.decoding.lexicon_tree import lexicon_tree
from fsa.decoding.lm_space import LmSpace
from fsa.decoding.pauses import PauseGate, can_pause, without_pauses
from fsa.decoding.rejection import checked_limit, heard_in, judged
from fsa.decoding.result import DecodedBatch, Decoding
from fsa.decoding.stream import DecoderStream
from fsa.decoding.word_parts import given_lexicon
from fsa.io.saved import load
from fsa.search.beam import BeamSearch
from fsa.search.collected import Collected
from fsa.search.stream import stream_of
from fsa.search.utterances import Utterances, checked_beam
from fsa.words.blank import BlankCheck, StreamBlankCheck
from fsa.words.lexicon import Lexicon, checked_cost
from fsa.words.ngrams import NgramModel, load_lm
from fsa.words.ngrams.model import MODEL_SCALE
from fsa.words.token_models import token_words
from fsa.words.tokens import Tokens, read_tokens, token_id
from fsa.words.vocabulary import UNKNOWN_COST, UNKNOWN_TOKEN_COST
from fsa.words.word_grammars import Grammar
from ragged import _native
from ragged.arguments import checked
from ragged.launch import eager

LM_SCALE, WORD_BONUS = 0.7, 0.0
BEAM, LATTICE_BEAM, MIN_ACTIVE, MAX_ACTIVE = 20.0, 8.0, 30, 10_000
DEFAULT_BOOST = 5.0
GRAMMAR_MIN_ACTIVE = 1000  # The nearest whole sentence may lie far behind the best beginning of one.
# With no compiled graph.
LM_BEAM, LM_MIN_ACTIVE, LM_MAX_ACTIVE = 10.0, 2, 100
CLOSED_LM_BEAM = 16.0  # A path must outlast words that it cannot spell.
_MOST_SCALE_FOR_BEAM = 0.6

Boost = Mapping[str, float] | Iterable[str]


class Decoder:
    """Turns a CTC network's output into words, with a `graph` from `compile_hlg` or `fsa compile`, or with its file.

    A path scores its frames' log-probabilities, plus `lm_scale` times the graph's scores, plus `word_bonus` for each
    word. `boost` lists words or phrases to favour, or maps each to its bonus; they need not be in the graph. `beam`,
    `min_active` and `max_active` limit the search, as in `intersect_dense_pruned`, which runs on `device`. The
    lattice keeps the paths within `lattice_beam` of the best: 0 is fastest, and leaves no alternatives.

    `min_active` defaults to 30, or 1,000 for a grammar. With `reject`, speech gets no words if its best path falls over
    2.5 nats for each token below free spelling; a number sets another limit.

    A graph that holds no symbol tables, such as icefall's HLG.pt, needs `words`, and for exact times `tokens`; both
    are read by `read_tokens`. `blank` names the network's blank, where the graph was compiled with another that spells
    nothing. Later edits of the graph's scores do not reach the decoder.

    >>> import fsa
    >>> decoder = Decoder(fsa.compile_hlg(["<blk>", "|", "h", "i"]))
    >>> log_probs = (9 * torch.eye(4)[[2, 3, 0, 1, 3]]).log_softmax(-1)  # [frame][class]
    >>> [decoding.text for decoding in decoder([log_probs, log_probs[:2]])]
    ['hi i', 'hi']
    """

    _space: LmSpace | None = None  # If there is one, `_graph` is a lexicon's tree.
    _given_blank: int | None = None
    _reject: float | None = None
    _word_bonus, _is_grammar = WORD_BONUS, False

    @eager
    def __init__(
        self,
        graph: Fsa | FilePath,
        *,
        lm_scale: float = LM_SCALE,
        word_bonus: float = WORD_BONUS,
        boost: Boost = (),
        beam: float = BEAM,
        lattice_beam: float = LATTICE_BEAM,
        min_active: int | None = None,
        max_active: int = MAX_ACTIVE,
        device: torch.device | str | None = None,
        words: Tokens | None = None,
        tokens: Tokens | None = None,
        blank: int | str | None = None,
        reject: bool | float = False,
    ) -> None:
        _check_weights(lm_scale, word_bonus)
        _checked_beams(beam, lattice_beam, min_active or 0, max_active)
        self._reject, self._word_bonus = checked_limit(reject), word_bonus
        opened = _opened(graph, *(None if table is None else read_tokens(table) for table in (words, tokens)))
        self._is_grammar = opened.is_grammar
        if min_active is None:
            min_active = GRAMMAR_MIN_ACTIVE if self._is_grammar else MIN_ACTIVE
        self._beams = _checked_beams(beam, lattice_beam, min_active, max_active)
        if phrases := _phrases(boost):
            opened = with_boosts(opened, phrases)
        self._vocabulary, self._lm_scale = opened.vocabulary, lm_scale
        if blank is not None:
            is_id = not isinstance(blank, str) and blank >= 0
            self._given_blank = int(blank) if is_id else token_id(opened.vocabulary.tokens, blank, "the blank")
            self._blank_check.check_given()
        self._graph = for_search(opened, lm_scale, word_bonus).to(opened.acceptor.device if device is None else device)

    @staticmethod
    @eager
    def from_grammar(
        grammar: Grammar,
        tokens: Tokens | None = None,
        lexicon: Lexicon | FilePath | None = None,
        *,
        blank: int | str | None = None,
        **options: Any,
    ) -> Decoder:
        """A Decoder that writes only the sentences of `grammar`: JSGF, a list of sentences, or an acceptor of words.

        `tokens`, `lexicon` and `blank` are as for `compile_grammar`. Other keywords, such as `boost` and `reject`, are
        as for `Decoder`.

        >>> decoder = Decoder.from_grammar("public <greeting> = hi+;", ["<blk>", "|", "h", "i"], reject=True)
        >>> log_probs = (9 * torch.eye(4)[[2, 3, 1, 2, 3, 0]]).log_softmax(-1)
        >>> [(each.text, each.rejected) for each in decoder([log_probs, log_probs.flip(0)])]
        [('hi hi', False), ('', True)]
        """
        return Decoder(compile_grammar(grammar, tokens, lexicon, blank=blank), **options)

    @staticmethod
    @eager
    def from_lm(
        lm: NgramModel | FilePath,
        tokens: Tokens | None = None,
        lexicon: Lexicon | FilePath | None = None,
        *,
        blank: int | str | None = None,
        unit: str | None = None,
        classes: Mapping[str, Grammar] | None = None,
        open_vocabulary: bool = True,
        unknown_cost: float = UNKNOWN_COST,
        unknown_token_cost: float = UNKNOWN_TOKEN_COST,
        lm_scale: float = MODEL_SCALE,
        word_bonus: float = WORD_BONUS,
        boost: Boost = (),
        beam: float | None = None,
        lattice_beam: float = LATTICE_BEAM,
        min_active: int = LM_MIN_ACTIVE,
        max_active: int = LM_MAX_ACTIVE,
        device: torch.device | str | None = None,
    ) -> Decoder:
        """A Decoder that asks the language model `lm` as it searches, so that no graph is compiled.

        `lm` is a model, or any file that `load_lm` opens. `tokens` are the network's, in any form that `read_tokens`
        takes, and `blank` is as for `Lexicon`. `lexicon` is a Lexicon, which makes `tokens` needless, or a dictionary's
        file. Without one, words are spelled in characters, or in any word pieces that make them up.

        `unit` says whether the model is over "words" or "tokens"; by default its vocabulary tells. With
        `open_vocabulary`, and tokens that are not phones, a word that the model lacks can be spelled, for
        `unknown_cost` nats and `unknown_token_cost` for each token. `classes` maps words of the model, such as
        "<name>", to the grammars that fill them, which are as for `read_grammar`.

        `lm_scale`, `word_bonus`, `boost`, `lattice_beam`, `min_active` and `max_active` are as for `Decoder`, and a
        boost may be negative. `beam` defaults to 10, or 16 with a closed vocabulary, and grows in proportion to an
        `lm_scale` above 0.6. `device` defaults to the model's.
        """
        _check_weights(lm_scale, word_bonus)
        costs = checked_cost(unknown_cost, "unknown_cost"), checked_cost(unknown_token_cost, "unknown_token_cost")
        _checked_beams(beam or 0, lattice_beam, min_active, max_active)
        lexicon = given_lexicon(tokens, lexicon, blank)
        lm = lm if isinstance(lm, NgramModel) else load_lm(lm)
        by_token = token_words(lm, lexicon, unit)
        lexicon = lexicon._loosened() if by_token is None else lexicon
        is_open = open_vocabulary and lexicon._writes_words
        if beam is None:  # The model's scores must fit in it.
            beam = (LM_BEAM if is_open else CLOSED_LM_BEAM) * max(lm_scale / _MOST_SCALE_FOR_BEAM, 1)
        tree = lexicon_tree(lm, by_token, lexicon, is_open, costs, classes or {})
        decoder = Decoder.__new__(Decoder)
        decoder._beams = _checked_beams(beam, lattice_beam, min_active, max_active)
        decoder._vocabulary, decoder._lm_scale = tree.graph.vocabulary, lm_scale
        decoder._word_bonus = word_bonus
        decoder._graph = for_search(tree.graph, lm_scale, word_bonus).to(lm.device if device is None else device)
        decoder._space = LmSpace(lm, lexicon, tree, decoder._graph, lm_scale, beam, _phrases(boost))
        _native.release_free_memory()  # Building the tree took several times its size.
        return decoder

    @property
    def device(self) -> torch.device:
        """Where the search runs."""
        return self._graph.device

    @cached_property
    def _rules(self) -> WordRules:
        return WordRules(self._vocabulary)

    @cached_property
    def _blank_check(self) -> BlankCheck:
        vocabulary = self._vocabulary
        return BlankCheck(vocabulary.tokens, vocabulary.blank, vocabulary.guesses_blank, self._given_blank)

    @cached_property
    def _pause_blank(self) -> int | None:
        """The blank, if pauses may be shortened."""
        return self._vocabulary.blank if self._space or can_pause(self._graph, self._vocabulary.blank) else None

    @eager
    @torch.no_grad()
    def __call__(
        self, log_probs: NetworkOutput, lengths: Lengths | None = None, *, boosts: Sequence[Boost | None] | None = None
    ) -> list[Decoding]:
        """A Decoding for each utterance of `log_probs`, which may be on any device.

        That is a padded [utterance][frame][class] tensor with its `lengths`, without which every frame counts; a
        list of [frame][class] tensors or arrays; or any other form of a network's output.

        `boosts` has an entry for each utterance: None, or phrases as for `boost`, which add to the decoder's. It needs
        a decoder from `from_lm`.
        """
        dense = self._checked(log_probs, lengths)
        search = self._search(_own_phrases(boosts, dense.dim0()))
        if dense.dim0() == 0:
            return []
        heard = [] if self._reject is None else heard_in(dense, self._vocabulary.blank)
        dense, steps = without_pauses(dense, self._pause_blank)
        found = self._results(search.finished(Utterances(self._graph, dense), dense._output.contiguous()), steps)
        return found if self._reject is None else [judged(*pair, self._reject) for pair in zip(found, heard)]

    @eager
    def lattices(
        self, log_probs: NetworkOutput, lengths: Lengths | None = None, *, boosts: Sequence[Boost | None] | None = None
    ) -> Fsa:
        """The search's lattices, as a batch on the decoder's device whose `scores` have a gradient to `log_probs`.

        `log_probs`, `lengths` and `boosts` are as for calling the decoder. Each path has an arc for each frame, whose
        label is a token or the blank, and then a final one. Its ragged `aux_labels` are named by `aux_labels_sym`.
        `graph_scores` is the part of `scores` that is not the network's, and `lm_scores` is the same, unscaled and
        without bonuses. They are spread over a word's frames, so only their sums along a path are true.
        """
        dense = self._checked(log_probs, lengths)
        lattices = self._search(_own_phrases(boosts, dense.dim0())).lattices(Utterances(self._graph, dense))
        lattices.labels_sym, lattices.aux_labels_sym = self._vocabulary.tokens, self._vocabulary.words
        return lattices

    @checked
    def stream(self, *, keep_lattice: bool = True, boost: Boost | None = None) -> DecoderStream:
        """A DecoderStream for one utterance that arrives in chunks. Without `keep_lattice`, only its words are kept.

        `boost` has phrases for this utterance alone, and needs a decoder from `from_lm`.
        """
        search = stream_of(self._graph, self._search([_phrases(boost)]), keep_lattice)
        gate = None if self._pause_blank is None else PauseGate(self._pause_blank, keep_lattice)
        return DecoderStream(
            search,
            self._graph,
            self._vocabulary,
            self._results,
            gate,
            StreamBlankCheck(self._blank_check),
            self._reject,
        )

    def _checked(self, log_probs: NetworkOutput, lengths: Lengths | None) -> DenseFsaVec:
        if lengths is None and isinstance(log_probs, (Tensor, np.ndarray)):
            lengths = list(log_probs.shape[1:2]) * sum(log_probs.shape[:1])
        dense = as_dense(log_probs, "log_probs", lengths)
        if dense.dim0():
            check_emissions(dense, "log_probs")
            dense, _ = self._blank_check.applied(dense)
            warn_of_extra_classes(dense, self._graph, self._vocabulary.num_classes)
        return dense.to(self.device)

    def _search(self, phrases: Sequence[Mapping[str, float]]) -> BeamSearch:
        if self._space is None and any(phrases):
            raise ValueError("a compiled graph has one boost for all utterances; for one each, use Decoder.from_lm")
        composition = self._space.composition(phrases) if self._space else None
        return BeamSearch(self._graph, *self._beams, not self._is_grammar, composition)

    def _results(self, collected: Collected, steps: Steps) -> list[Decoding]:
        return DecodedBatch(
            Searched(collected, self._graph, steps), self._rules, self._beams[1], self._lm_scale
        ).decodings()


def _check_weights(lm_scale: float, word_bonus: float) -> None:
    largest = torch.finfo(torch.float32).max
    if not (0 <= lm_scale <= largest and abs(word_bonus) <= largest):
        found = f"not {lm_scale} and {word_bonus}"
        raise ValueError(f"lm_scale must be a number from 0 up and word_bonus finite, both in float32, {found}")


def _checked_beams(beam: float, lattice_beam: float, min_active: int, max_active: int) -> tuple[float, float, int, int]:
    if min_active < 0 or max_active < 1:
        raise ValueError(f"min_active must be 0 or more and max_active 1 or more, not {min_active} and {max_active}")
    return checked_beam(beam, "beam"), checked_beam(lattice_beam, "lattice_beam"), min_active, max_active


def _phrases(boost: Boost | None) -> dict[str, float]:
    if boost is None or isinstance(boost, Mapping):
        return dict(boost or {})
    return dict.fromkeys([boost] if isinstance(boost, str) else boost, DEFAULT_BOOST)


def _own_phrases(boosts: Sequence[Boost | None] | None, count: int) -> list[dict[str, float]]:
    if boosts is None:
        return []
    if isinstance(boosts, (Mapping, str)) or len(boosts) != count:
        raise ValueError(f"boosts must be a list with an entry for each of {count} utterances")
    return list(map(_phrases, boosts))


def _opened(graph: Fsa | FilePath, words: SymbolTable | None, tokens: SymbolTable | None) -> DecodingGraph:
    if isinstance(graph, (str, os.PathLike)):
        loaded = load(graph)
        with naming(graph):
            return _opened(loaded, words, tokens)
    if graph._structure.num_fsas != 1:
        raise TypeError("graph must be one automaton, or the name of its file")
    return DecodingGraph.from_fsa(graph, words, tokens)
