"""A lexicon as the tree that a search walks beside a language model. See cuda/words/lexicon_walk.h."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fsa.algorithms.host import built_from_host, rows_from_host
from fsa.core.fsa import assemble
from fsa.decoding.graph import DecodingGraph
from fsa.decoding.word_classes import FIRST_MARK, OUTSIDE, Moves, class_moves, move_spellings, rewired
from fsa.decoding.word_parts import NEVER_WORDS, candidate_words, check_spelled, pauses_of, speller_of, vocabulary_of
from fsa.words.case import WordFinder, usual_case
from fsa.words.lexicon import Lexicon, is_marker
from fsa.words.ngrams import NgramModel
from fsa.words.spellings import Spellings, spellings_of
from fsa.words.token_models import missing_score
from fsa.words.word_grammars import Grammar
from ragged import _native
from ragged.indexes import gather
from ragged.launch import kernel_enum

LmWord = kernel_enum("LmWord")
# A rarer word is pushed as this. Some models give no probability to a word alone, but much after another.
LEAST_UNIGRAM = -25.0
_MOST_CLASSES = 1 << 22  # Each has an arc.
_CPU = torch.device("cpu")


@dataclass(frozen=True, eq=False)
class LexiconTree:
    """`graph` has an arc for each token, not each frame. Its scores have only unigrams of the model."""

    graph: DecodingGraph
    lm_words: Tensor  # [arc]
    needs_boost: Tensor | None  # [arc]
    first_stay: int
    is_closed: bool
    num_plain_words: int  # Those that need no boost come first.

    def fields(self, device: torch.device) -> dict[str, Any]:
        """Those of the kernels' `LexiconTree` that only this knows."""
        return {
            "lm_words": self.lm_words.to(device),
            "needs_boost": None if self.needs_boost is None else self.needs_boost.to(device),
            "first_stay": self.first_stay,
            "is_closed": self.is_closed,
            "least_unigram": LEAST_UNIGRAM,
        }


def lexicon_tree(
    lm: NgramModel,
    token_words: dict[int, int] | None,
    lexicon: Lexicon,
    is_open: bool,
    costs: tuple[float, float],
    classes: Mapping[str, Grammar],
) -> LexiconTree:
    """`token_words` is for a model over tokens. `costs` are those of a spelled word, and of each of its tokens."""
    if token_words is None:
        return _tree_of_words(lm, lexicon, is_open, costs, classes)
    if classes:
        raise ValueError("classes need a language model over words, but this one is over tokens")
    return _tree_of_tokens(lm, token_words, lexicon, is_open, costs)


def _tree_of_words(
    lm: NgramModel, lexicon: Lexicon, is_open: bool, costs: tuple[float, float], classes: Mapping[str, Grammar]
) -> LexiconTree:
    """Whatever a boost may ask for is there too: spelled words, or the rest of a phone lexicon."""
    moves, class_names = class_moves(classes, lm, lexicon) if classes else (None, [])
    candidates, wanted = candidate_words(lm.vocabulary, lexicon, class_names)
    spellings = spellings_of(wanted, lexicon)
    kept = np.unique(spellings.words)
    check_spelled(wanted, kept, lexicon)
    words, ids = list(map(wanted.__getitem__, kept)), candidates[kept]
    spellings = spellings._replace(words=np.searchsorted(kept, spellings.words).astype(np.int32))
    unigrams = lm._unigrams().clamp(min=LEAST_UNIGRAM).numpy(force=True)
    scores, num_listed = unigrams[ids][spellings.words], len(words)
    if moves:
        own, opens_class = move_spellings(moves, lexicon, list(spellings.pieces)), moves.sources == OUTSIDE
        spellings = spellings.joined(own._replace(words=own.words + len(words)))._replace(pieces=own.pieces)
        scores = np.concatenate([scores, (moves.scores + unigrams[moves.classes] * opens_class)[own.words]])
        words, ids = words + moves.words, np.concatenate([ids, np.where(opens_class, moves.classes, LmWord.NO_LM_WORD)])
    if not lexicon._writes_words:
        finder = WordFinder(words)
        extra_words = [
            word for word in lexicon.words if not (is_marker(word) or word in NEVER_WORDS or finder.matches(word))
        ]
        extra = spellings_of(extra_words, lexicon)
        spellings, words = spellings.joined(extra._replace(words=extra.words + len(words))), words + extra_words
        scores = np.concatenate([scores, -costs[0] - costs[1] * (extra.sizes - (lexicon.separator is not None))])
    tree = _tree(words, len(ids), spellings, scores, lexicon, is_open, costs)
    if moves:
        tree = _with_moves(tree, moves, words[:num_listed], pauses_of(lexicon, is_open))
    by_output = np.concatenate([[LmWord.NO_LM_WORD], ids, [LmWord.UNLISTED_LM_WORD]]).astype(np.int32)
    return replace(tree, lm_words=torch.from_numpy(by_output.take(tree.lm_words.numpy(), mode="clip")))


def _with_moves(tree: LexiconTree, moves: Moves, listed: list[str], pauses: dict[int, float]) -> LexiconTree:
    """The moves were given as the words after those `listed` in the model, and `lm_words` still numbers them so."""
    graph = tree.graph
    dests = np.concatenate([np.full(len(listed) + 1, OUTSIDE), moves.dests, [OUTSIDE]]).astype(np.int32)
    acceptor, arc_map = rewired(
        graph.acceptor, torch.from_numpy(dests.take(tree.lm_words.numpy(), mode="clip")), pauses
    )
    shares = torch.zeros_like(graph.acceptor.scores) if graph.lexicon_scores is None else graph.lexicon_scores
    shares = gather(shares, arc_map).where(arc_map >= 0, acceptor.scores)  # The new arcs are pauses.
    vocabulary = replace(graph.vocabulary, case=usual_case(listed))
    return replace(
        tree,
        graph=DecodingGraph(acceptor, graph.outputs[arc_map], vocabulary, shares if shares.any() else None),
        lm_words=gather(tree.lm_words, arc_map),
        needs_boost=None if tree.needs_boost is None else gather(tree.needs_boost, arc_map),
        first_stay=tree.first_stay + acceptor.num_arcs - graph.acceptor.num_arcs,
    )


def _tree_of_tokens(
    lm: NgramModel, token_words: dict[int, int], lexicon: Lexicon, is_open: bool, costs: tuple[float, float]
) -> LexiconTree:
    """A token that the model lacks is its <unk>, if it has one."""
    words = [word for word in lexicon.words if word not in NEVER_WORDS]
    if not (words or is_open):
        raise ValueError("a closed vocabulary needs a lexicon, since the language model is over tokens")
    spellings = spellings_of(words, lexicon)
    tree = _tree(
        words, len(words), spellings, np.zeros(len(spellings.words)), lexicon, is_open, costs if words else (0, 0)
    )
    acceptor, unigrams = tree.graph.acceptor, lm._unigrams().clamp(min=LEAST_UNIGRAM).cpu()
    by_token = torch.full((acceptor.num_arcs - tree.first_stay + 1,), lm._unknown_word, dtype=torch.int32, device=_CPU)
    by_token[[token for token in (lexicon.separator, lexicon.silence) if token is not None]] = LmWord.NO_LM_WORD
    own = {token: word for token, word in token_words.items() if token < len(by_token)}
    by_token[list(own)] = by_token.new_tensor(list(own.values()))
    by_token[-1] = LmWord.NO_LM_WORD  # For the label -1.
    lm_words = by_token[acceptor.labels]
    lm_words[tree.first_stay :] = LmWord.NO_LM_WORD
    pushed = torch.cat(
        [unigrams, unigrams.new_tensor([0, missing_score(lm, token_words)])]
    )  # The LmWords count from the end.
    acceptor.scores = acceptor.scores + pushed[lm_words]
    return replace(tree, lm_words=lm_words)


def _tree(
    words: list[str],
    num_plain_words: int,
    spellings: Spellings,
    scores: np.ndarray,
    lexicon: Lexicon,
    is_open: bool,
    costs: tuple[float, float],
) -> LexiconTree:
    """With each arc's last output in the place of its `lm_words`. Only there may a word have two ids."""
    can_spell, alphabet = lexicon._writes_words, lexicon._alphabet
    pauses, speller = pauses_of(lexicon, can_spell), speller_of(lexicon, can_spell, len(words), costs)
    tokens = [lexicon.blank, *pauses, *alphabet.texts, *([] if words else alphabet.specials)]
    highest = spellings.symbols.max(initial=0, where=spellings.symbols < FIRST_MARK)
    num_classes = 1 + max(*tokens, 0 if spellings.pieces else int(highest))
    if num_classes > _MOST_CLASSES:
        raise ValueError(f"a token has the id {num_classes - 1}, but they must be below {_MOST_CLASSES:,}")
    built, arc_scores, lexicon_scores, outputs, last_outputs, needs_boost = _native.lexicon_tree(
        np.concatenate([[0], spellings.sizes.cumsum()]).astype(np.int32),
        spellings.symbols,
        spellings.words + 1,
        (scores + spellings.scores).astype(np.float32),
        spellings.scores,
        num_plain_words + 1,
        list(spellings.pieces),
        _native.NO_TOKEN if lexicon.separator is None else lexicon.separator,
        list(pauses.items()),
        speller,
        num_classes,
    )
    structure, labels = built_from_host(built, False, _CPU)
    first_stay, rows = len(labels) - num_classes, rows_from_host(outputs, _CPU)
    if can_spell and not is_open:
        needs_boost |= last_outputs > len(words)
        is_extra_separator = (labels.numpy() == lexicon.separator) & (np.diff(outputs[0]) == 0)
        arc_scores[:first_stay][is_extra_separator[:first_stay]] = -np.inf
    if len(distinct := dict.fromkeys(words)) < len(words):
        ids = {word: i for i, word in enumerate(distinct, 1)}
        others = range(len(ids) + 1, len(ids) + 2 + num_classes)  # The unknown word, and the pieces.
        rows = rows.with_values(gather(labels.new_tensor([0, *map(ids.__getitem__, words), *others]), rows.values))
        words, num_plain_words = list(distinct), len(set(words[:num_plain_words]))
    graph = DecodingGraph(
        assemble(structure, labels, {"scores": torch.from_numpy(arc_scores)}, {}),
        rows,
        vocabulary_of(lexicon, words, can_spell, costs),
        lexicon_scores=torch.from_numpy(lexicon_scores) if lexicon_scores.any() else None,
    )
    marks = torch.from_numpy(needs_boost.view(np.uint8)) if needs_boost.any() else None
    return LexiconTree(graph, torch.from_numpy(last_outputs), marks, first_stay, not is_open, num_plain_words)
