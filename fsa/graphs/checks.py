"""A graph's attributes may come from a file or an edit, so they are checked before decoding relies on them."""

import math
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any

import torch
from torch import Tensor

from fsa.core.fsa import Fsa
from fsa.core.symbols import SymbolTable
from ragged import RaggedTensor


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
    **dict.fromkeys(("graph_version", "blank", "unknown_word", "first_piece"), _ID),
    **dict.fromkeys(("unknown_cost", "unknown_token_cost"), _COST),
    "silent_tokens": (_are_ids, "a list of token ids"),
    "word_case": (lambda case: case is None or isinstance(case, str), "'upper', 'lower' or None"),
    "packed_lexicon": (lambda packed: isinstance(packed, str), "as compile_hlg left it"),
    "word_starts": (_are_word_starts, "as compile_hlg left it"),
}


def check_attributes(graph: Fsa, *needed: str) -> None:
    """Those that docs/graphs.md lists must be of their kinds, and those `needed` must be there."""
    for name, (is_valid, expected) in _RULES.items():
        if not hasattr(graph, name):
            if name in needed:
                raise ValueError(f"the graph has no {name}; compile it again with compile_hlg or `fsa compile`")
        elif not is_valid(getattr(graph, name)):
            raise ValueError(f"the graph is damaged: its {name} must be {expected}")
    if hasattr(graph, "unknown_word") and not 0 < graph.unknown_word < getattr(graph, "first_piece", 0):
        raise ValueError("the graph is damaged: its unknown_word must be above 0, and have a first_piece above it")
