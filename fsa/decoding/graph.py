"""A decoding graph as a type. Only this file knows the attributes under which an Fsa keeps one."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fsa.core.attribute_store import label_attribute
from fsa.core.attributes import GRAPH_ONLY
from fsa.core.fsa import Fsa, PerArc, assemble
from fsa.core.symbols import SymbolTable
from fsa.words.lexicon import Lexicon, unpacked_lexicon
from fsa.words.token_texts import WORD_ENDS
from fsa.words.vocabulary import NO_WORD, Vocabulary
from ragged import RaggedTensor
from ragged.arguments import checked
from ragged.indexes import MAX_ELEMENTS, as_ints

GRAPH_VERSION = 1
_PACKED_LEXICON, _WORD_STARTS = GRAPH_ONLY
_RECOMPILE = "compile it again with compile_hlg or `fsa compile`"


class WordStarts(NamedTuple):
    """The states from which a new word can be hung."""

    unigram: list[int]  # Between words, with no history.
    spelling: list[int]  # Within a spelled word that the next word's first piece ends.
    start_backoff: float  # The score from the start to the unigram states.
    num_states: int  # Of the graph in which the states have these numbers.


@dataclass(frozen=True, eq=False)
class DecodingGraph:
    """A transducer from a token at each frame to words. docs/graphs.md describes its parts."""

    acceptor: Fsa  # The tokens and unscaled scores, and any attributes of the user's.
    outputs: PerArc  # [arc] int32 labels of the vocabulary: one, or a row of them
    vocabulary: Vocabulary
    lexicon_scores: Tensor | None = None  # [arc] the share of its score that pronunciations and silence make
    boost_scores: Tensor | None = None  # [arc] added to the scaled scores
    packed_lexicon: str | None = None
    word_starts: WordStarts | None = None
    is_grammar: bool = False  # If so, only whole sentences are results, and no word may be added.

    @staticmethod
    def from_fsa(fsa: Fsa, words: SymbolTable | None = None, tokens: SymbolTable | None = None) -> DecodingGraph:
        """Any transducer serves, given the tables that it lacks. Its attributes are checked: files can be damaged."""
        saved = {**dict(fsa.named_tensor_attr()), **dict(fsa.named_non_tensor_attr())}
        version = saved.get("graph_version", 0)
        if isinstance(version, int) and version > GRAPH_VERSION:
            raise ValueError(f"the graph was compiled in version {version}; upgrade ragged-fsa to decode with it")
        for name, table, what in (("aux_labels_sym", words, "words"), ("labels_sym", tokens, "tokens")):
            if table is not None and saved.setdefault(name, table) != table:
                raise ValueError(f"the graph holds its own table of {what}, which differs from the one given")
        if "aux_labels" not in saved or not isinstance(saved.get("aux_labels_sym"), SymbolTable):
            raise ValueError(
                "the graph has no words; it needs aux_labels and aux_labels_sym, or a table given as words (--words)"
            )
        outputs = _checked_outputs(fsa)
        _check(saved)
        token_table = saved.get("labels_sym", SymbolTable())
        vocabulary = Vocabulary(
            listing=saved["aux_labels_sym"],
            tokens=token_table,
            blank=saved.get("blank", 0),
            silent_tokens=saved.get("silent_tokens", [token_table[end] for end in WORD_ENDS if end in token_table]),
            marks_word_ends=version > 0,
            unknown_word=saved.get("unknown_word", NO_WORD),
            first_piece=saved.get("first_piece", MAX_ELEMENTS),
            unknown_costs=(saved.get("unknown_cost", 0), saved.get("unknown_token_cost", 0)),
            case=saved.get("word_case") or None,
            guesses_blank=saved.get("guesses_blank", False),
        )
        labels = outputs if isinstance(outputs, Tensor) else outputs.values
        if labels.numel() and (highest := int(labels.max())) > 0:
            vocabulary.names([highest])  # A table of another graph's is better found now than for each utterance.
        per_arc = {name: value for name, value in fsa.named_tensor_attr() if name not in _RULES}
        others = {name: value for name, value in fsa.named_non_tensor_attr() if name not in _RULES}
        is_editable = saved.keys() >= {_WORD_STARTS, "silent_tokens", "unknown_cost", "unknown_token_cost"}
        return DecodingGraph(
            assemble(fsa._structure, fsa.labels, per_arc, others),
            outputs,
            vocabulary,
            saved.get("lexicon_scores"),
            saved.get("boost_scores"),
            saved.get(_PACKED_LEXICON) if saved.keys() >= {"labels_sym", "blank"} else None,
            WordStarts(*map(saved[_WORD_STARTS].get, WordStarts._fields)) if is_editable else None,
            saved.get("is_grammar", False),
        )

    def to_fsa(self) -> Fsa:
        """The form in which users hold and save a compiled graph."""
        vocabulary, acceptor = self.vocabulary, self.acceptor
        per_arc = {"aux_labels": self.outputs, "lexicon_scores": self.lexicon_scores, "boost_scores": self.boost_scores}
        others = {
            "labels_sym": vocabulary.tokens,
            "aux_labels_sym": vocabulary.words,
            "graph_version": GRAPH_VERSION,
            "blank": vocabulary.blank,
            "silent_tokens": list(vocabulary.silent_tokens),
            "unknown_cost": vocabulary.unknown_costs[0],
            "unknown_token_cost": vocabulary.unknown_costs[1],
            "word_case": vocabulary.case,
        }
        if vocabulary.is_open:
            others |= {"unknown_word": vocabulary.unknown_word, "first_piece": vocabulary.first_piece}
        if vocabulary.guesses_blank:
            others["guesses_blank"] = True
        if self.is_grammar:
            others["is_grammar"] = True
        if self.word_starts is not None:
            others[_WORD_STARTS] = self.word_starts._asdict()
        if self.packed_lexicon is not None:
            others[_PACKED_LEXICON] = self.packed_lexicon
        present = {name: value for name, value in per_arc.items() if value is not None}
        return assemble(
            acceptor._structure, acceptor.labels, acceptor._tensor_attr | present, acceptor._non_tensor_attr | others
        )

    def to(self, device: torch.device | str) -> DecodingGraph:
        lexicon_scores, boost_scores = (
            None if scores is None else scores.to(device) for scores in (self.lexicon_scores, self.boost_scores)
        )
        return replace(
            self,
            acceptor=self.acceptor.to(device),
            outputs=self.outputs.to(device),
            lexicon_scores=lexicon_scores,
            boost_scores=boost_scores,
        )

    def lexicon(self) -> Lexicon:
        """As `compile_hlg` was given it: one that spells by rule lists no words."""
        if self.packed_lexicon is None:
            raise ValueError(f"the graph holds no lexicon; {_RECOMPILE}")
        lexicon = unpacked_lexicon(self.packed_lexicon, self.vocabulary.tokens, self.vocabulary.blank)
        lexicon._alphabet.guesses_blank = self.vocabulary.guesses_blank
        return lexicon


def compiled_graph(fsa: Fsa) -> DecodingGraph:
    """`DecodingGraph.from_fsa`, for callers that need what only `compile_hlg` provides."""
    if not hasattr(fsa, _PACKED_LEXICON):
        raise ValueError(f"the graph holds no lexicon; {_RECOMPILE}")
    return DecodingGraph.from_fsa(fsa)


@checked
def lexicon_of(graph: Fsa) -> Lexicon:
    """The Lexicon that a `graph` from `compile_hlg` was compiled with, for `align` or `numerator_graphs`."""
    compiled = compiled_graph(graph)
    lexicon = compiled.lexicon()
    return lexicon if lexicon.words else lexicon._spelling(compiled.vocabulary.known_words())


def _checked_outputs(fsa: Fsa) -> PerArc:
    labels = label_attribute(fsa, "aux_labels")
    if not isinstance(labels, RaggedTensor):
        return as_ints(labels, "aux_labels")
    if labels.num_axes != 2:
        raise ValueError(f"aux_labels must have one row of words for each arc, not {labels.num_axes} axes")
    return labels.with_values(as_ints(labels.values, "aux_labels"))


def _is_id(value: Any) -> bool:
    return isinstance(value, Integral) and 0 <= int(value) < 2**31


def _are_ids(values: Any) -> bool:
    return isinstance(values, (list, tuple)) and all(map(_is_id, values))


def _is_score(value: Any) -> bool:
    is_real = isinstance(value, Real)
    return is_real and (abs(value) < 1e38 or value == -math.inf)


def _are_scores(values: Any) -> bool:
    is_column = isinstance(values, Tensor) and values.ndim == 1 and values.dtype in (torch.float32, torch.float64)
    return is_column and bool((values < math.inf).all())


def _are_outputs(outputs: Any) -> bool:
    values = outputs.values if isinstance(outputs, RaggedTensor) and outputs.num_axes == 2 else outputs
    return isinstance(values, Tensor) and values.ndim == 1 and not values.is_floating_point()


def _are_word_starts(starts: Any) -> bool:
    tests = {"unigram": _are_ids, "spelling": _are_ids, "start_backoff": _is_score, "num_states": _is_id}
    return isinstance(starts, dict) and all(test(starts.get(name)) for name, test in tests.items())


_Rule = tuple[Callable[[Any], bool], str]
_ID: _Rule = _is_id, "an integer from 0 to 2^31 - 1"
_COST: _Rule = lambda cost: _is_score(cost) and cost >= 0, "a finite number from 0 up"
_SCORES: _Rule = _are_scores, "a float for each arc, and not NaN or +inf"
_TABLE: _Rule = lambda table: isinstance(table, SymbolTable), "a SymbolTable"
_RULES: dict[str, _Rule] = {
    "aux_labels": (_are_outputs, "an integer or a list of integers for each arc"),
    **dict.fromkeys(("labels_sym", "aux_labels_sym"), _TABLE),
    **dict.fromkeys(("lexicon_scores", "boost_scores"), _SCORES),
    **dict.fromkeys(("graph_version", "unknown_word", "first_piece"), _ID),
    "blank": (lambda blank: _is_id(blank) or (type(blank) is int and blank == -1), f"{_ID[1]}, or -1 for none"),
    **dict.fromkeys(("unknown_cost", "unknown_token_cost"), _COST),
    "guesses_blank": (lambda flag: isinstance(flag, bool), "True or False"),
    "is_grammar": (lambda flag: isinstance(flag, bool), "True or False"),
    "silent_tokens": (_are_ids, "a list of token ids"),
    "word_case": (
        lambda case: case is None or (isinstance(case, str) and case in ("", "upper", "lower")),
        "'upper', 'lower' or None",
    ),
    _PACKED_LEXICON: (lambda packed: isinstance(packed, str), "as compile_hlg left it"),
    _WORD_STARTS: (_are_word_starts, "as compile_hlg left it"),
}


def _check(saved: dict[str, Any]) -> None:
    for name, (is_valid, expected) in _RULES.items():
        if name in saved and not is_valid(saved[name]):
            raise ValueError(f"the graph is damaged: its {name} must be {expected}")
    if "unknown_word" in saved and not 0 < saved["unknown_word"] < saved.get("first_piece", 0):
        raise ValueError("the graph is damaged: its unknown_word must be above 0, and have a first_piece above it")
