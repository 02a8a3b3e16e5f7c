"""Filling a language model's classes, such as <name>, with grammars, within a lexicon's tree.

Each arc of a class's grammar is spelled as a word of its own, a *move*. Moves from the grammar's start join the tree's
words, and read the class in the model. The others are spelled behind a mark for their state, which gives each state a
subtree. The marks' arcs are then taken out, and each move's end is led to the subtree of its destination.
"""

from __future__ import annotations

import warnings
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fsa.core.columns import from_columns
from fsa.core.files import naming
from fsa.core.fsa import Fsa
from fsa.words.case import case_of, usual_case
from fsa.words.lexicon import Lexicon
from fsa.words.ngrams import NgramModel
from fsa.words.spellings import Spellings, spellings_of
from fsa.words.word_grammars import Grammar, spoken_grammar
from ragged.indexes import count_up, gather

OUTSIDE = -1  # In the place of a class's state: between the model's words.
FIRST_MARK = 1 << 30  # Above every token and character.


class Moves(NamedTuple):
    """States are numbered across all classes."""

    words: list[str]  # [move]
    sources: np.ndarray
    dests: np.ndarray
    scores: np.ndarray
    classes: np.ndarray  # [move] the class's id in the model


def class_moves(classes: Mapping[str, Grammar], lm: NgramModel, lexicon: Lexicon) -> tuple[Moves, list[str]]:
    """With the classes' names as the model has them."""
    moves: list[tuple[str, int, int, float, int]] = []
    names, first_state = [], 0
    for name, grammar in classes.items():
        word = _class_word(name, lm)
        if word in names:
            raise ValueError(f"classes has {word!r} twice; put its sentences in one grammar")
        names.append(word)
        with naming(f"the class {name}"):
            acceptor, words = spoken_grammar(grammar, lexicon, may_back_off=False)
            moves += [(*move, lm._ids[word]) for move in _moves_of(acceptor, words, first_state)]
        first_state += acceptor._structure.num_states
    words_of_moves, *columns = zip(*moves)
    return Moves(list(words_of_moves), *map(np.array, columns)), names


def _class_word(name: str, lm: NgramModel) -> str:
    """A model with <name> is likely to have the ordinary word "name" too."""
    if not (found := lm._finder.matches(f"<{name}>") or lm._finder.matches(name)):
        raise ValueError(f"the language model has no word {name!r} to fill; train it on text that has one")
    if found[0].isalpha() and case_of(found[0]) == usual_case(lm.vocabulary):
        message = f"the language model has no <{name}>, so the class takes the place of its ordinary word {found[0]!r}"
        warnings.warn(message, stacklevel=1)
    return found[0]


def _moves_of(acceptor: Fsa, words: list[str], first_state: int) -> list[tuple[str, int, int, float]]:
    columns = acceptor._structure.sources(), acceptor._structure.dests, acceptor.labels, acceptor.scores
    arcs = list(zip(*(column.tolist() for column in columns)))
    onward: dict[int, set[tuple[int, float]]] = defaultdict(set)  # [state] where a move that enters it may lead
    for source, _, label, score in arcs:
        onward[source].add((OUTSIDE, score) if label == -1 else (first_state + source, 0.0))
    if any(dest == OUTSIDE for dest, _ in onward[0]):
        raise ValueError("the grammar allows an empty sentence, but a class stands for one word or more")
    entered = {dest for _, dest, _, _ in arcs}
    return [
        (words[label - 1], start, end, score + extra)
        for source, dest, label, score in arcs
        if label > 0
        for start in [OUTSIDE] * (source == 0) + [first_state + source] * (source in entered)
        for end, extra in sorted(onward[dest])
    ]


def move_spellings(moves: Moves, lexicon: Lexicon, pieces: list[tuple[list[int], int]]) -> Spellings:
    """`pieces` are those of the model's words, if they are spelled in characters."""
    spelled = spellings_of(moves.words, lexicon)
    if lexicon._listed and (rest := np.setdiff1d(np.arange(len(moves.words)), spelled.words).tolist()):
        found = [(i, *each) for i in rest for each in lexicon._scored_spellings(moves.words[i]).items()]
        spelled = spelled.joined(Spellings.listing(found))
    marks = (FIRST_MARK + moves.sources[spelled.words]).astype(np.int32)
    is_marked = marks >= FIRST_MARK
    symbols = np.insert(spelled.symbols, (spelled.sizes.cumsum() - spelled.sizes)[is_marked], marks[is_marked])
    pieces = [*pieces, *(([mark], mark) for mark in np.unique(marks[is_marked]).tolist() if pieces)]
    return Spellings(spelled.words, spelled.sizes + is_marked.astype(np.int32), symbols, spelled.scores, pieces)


def rewired(tree: Fsa, dest_states: Tensor, pauses: dict[int, float]) -> tuple[Fsa, Tensor]:
    """The tree with its marks taken out, and the old arc behind each of its own, or -1.

    `dest_states` has, for each arc, the state to which the move that it ends leads, or OUTSIDE.
    """
    structure, labels = tree._structure, tree.labels
    sources, dests, scores = structure.sources(), structure.dests.clone(), tree.scores.clone()
    is_mark, goes_on = labels >= FIRST_MARK, dest_states != OUTSIDE
    marks = (is_mark & (sources == 0)).nonzero().flatten()  # Sorted by their labels, as every state's arcs are.
    own_marks = marks[torch.searchsorted(labels[marks], FIRST_MARK + dest_states[goes_on])]
    dests[goes_on] = structure.dests[own_marks]
    scores[goes_on] += tree.scores[own_marks]  # What was pushed out of the subtree.
    kept = count_up(len(labels), labels.device)[~is_mark & ~(goes_on & (labels == -1))]

    roots = structure.dests[marks].repeat(len(pauses))
    loop_labels = labels.new_tensor(list(pauses)).repeat_interleave(len(marks))
    loop_scores = scores.new_tensor(list(pauses.values())).repeat_interleave(len(marks))
    arc_map = torch.cat([kept, torch.full_like(roots, -1)])
    sources, dests, labels, scores = (
        torch.cat([gather(column, kept), added])
        for column, added in ((sources, roots), (dests, roots), (labels, loop_labels), (scores, loop_scores))
    )
    order = (sources.long() << 32 | labels.long() & 0xFFFFFFFF).argsort(stable=True)
    columns = sources[order], dests[order], labels[order]
    return from_columns(structure.num_states, *columns, {"scores": scores[order]}), arc_map[order]
