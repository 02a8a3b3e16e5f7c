from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

_Ints = NDArray[np.int32]
_Floats = NDArray[np.float32]
_Doubles = NDArray[np.float64]
_Rows = tuple[_Ints, _Ints]  # splits, values
_Built = tuple[_Ints, _Ints, _Ints, _Ints]  # state splits, arc splits, destinations, labels
_Symbols = dict[str, int] | None
_Fst = tuple[_Ints, _Ints, _Ints, _Ints, _Floats]  # arc splits, destinations, labels, aux labels, scores

NO_TOKEN: int
MAX_NGRAM_ORDER: int
READS_NO_WORD: int

class TooManyArcs(RuntimeError): ...

class HostKernel:
    argument_bytes: int
    def __call__(self, arguments: bytes, teams: int, threads: int) -> None: ...

class Arguments:
    size: int
    def __init__(self, fields: tuple[object, ...], /) -> None: ...
    def pack(self, given: dict[str, object], device: object, /) -> bytes: ...

class Batch:
    def __init__(
        self, state_splits: _Ints, arc_splits: _Ints, dests: _Ints, labels: _Ints, scores: _Doubles | None, /
    ) -> None: ...

def host_kernels() -> dict[str, HostKernel]: ...
def release_free_memory() -> None: ...
def kernel_text() -> dict[str, str]: ...
def ctc_graphs(tokens: NDArray[np.int64], sizes: list[int], modified: bool, blank: int, /) -> tuple[_Built, _Ints]: ...
def intersect(
    a: Batch, b: Batch, pairs: list[tuple[int, int]], backoff_label: int | None, max_arcs: int, /
) -> tuple[_Built, _Ints, _Ints, _Rows]: ...
def determinize(
    fsas: Batch, carried: _Ints, push_log_sums: bool, log_semiring: bool, max_arcs: int, limits_work: bool, /
) -> tuple[_Built, _Doubles, _Rows]: ...
def remove_epsilon(
    fsas: Batch, may_fold_back: bool, lists_closures: bool, max_arcs: int, /
) -> tuple[_Built, _Rows, int, tuple[_Ints, ...]]: ...
def distances(
    sources: _Ints, dests: _Ints, scores: _Doubles, seeds: _Doubles, log_semiring: bool, /
) -> tuple[_Doubles, _Ints, _Ints]: ...
def lowest_equivalent_states(fsas: Batch, /) -> _Ints: ...
def k_best(fsas: Batch, to_end: _Doubles, best_arcs: _Ints, k: int, max_arcs: int, /) -> tuple[_Ints, _Rows]: ...
def parse_text(
    text: bytes, openfst: bool, num_aux: int, num_ragged: int, symbols: _Symbols, aux_symbols: _Symbols, /
) -> tuple[int, _Ints, _Ints, _Ints, _Floats, _Ints, list[_Rows]]: ...
def read_vector_fst(body: memoryview, num_states: int, start: int, /) -> _Fst: ...
def read_const_fst(states: memoryview, arcs: memoryview, start: int, /) -> _Fst: ...

_Trie = tuple[_Ints, _Ints, _Floats, _Floats, _Ints, list[int]]  # splits, words, scores, backoffs, suffixes, starts
_Model = dict[str, Any]  # The fields of an NgramTrie or of NgramHashes.
_Progress = Callable[[float], object]

class TrieBuilder:
    def __init__(self) -> None: ...
    def begin_order(self) -> None: ...
    def add(self, words: _Ints, scores: _Floats, backoffs: _Floats, /) -> None: ...
    def finish(self) -> _Trie: ...

class Corpus:
    vocabulary: list[str]
    num_sentences: int
    def __init__(self) -> None: ...
    def read(self, lines: str, /) -> None: ...
    def spell(self, spellings: list[list[int]], /) -> None: ...
    def take_text(self) -> _Ints: ...

class ArpaWriter:
    def __init__(self, vocabulary: list[str], /) -> None: ...
    def lines(self, model: _Model, length: int, begin: int, end: int, /) -> bytes: ...

def is_sound_trie(model: _Model, starts: list[int], /) -> bool: ...
def prune_trie(model: _Model, starts: list[int], end_word: int, threshold: float, progress: _Progress, /) -> _Trie: ...
def kneser_ney(
    corpus: Corpus, num_words: int, thresholds: list[int], progress: _Progress, /
) -> tuple[_Trie, list[int], list[int]]: ...
def with_histories(fsa: Batch, words: _Ints, model: _Model, max_arcs: int, /) -> tuple[_Built, _Ints, _Floats]: ...
def transducer_lines(rows: _Ints, costs: _Floats, /) -> bytes: ...

class ArpaParser:
    vocabulary: list[str]
    declared_counts: list[int]
    counts: list[int]
    repeats: list[int]
    first_repeat: list[int]
    def __init__(self) -> None: ...
    def read(self, lines: str, is_last: bool, /) -> None: ...
    def finish(self) -> _Trie: ...

class Spellings:
    def __init__(
        self,
        splits: list[int],
        tokens: list[int],
        words: list[int],
        scores: list[float],
        separator: int,
        pauses: list[tuple[int, float]],
        /,
    ) -> None: ...

class Speller:
    def __init__(
        self,
        first_tokens: list[int],
        later_tokens: list[int],
        ignored_tokens: list[int],
        bare_mark: int,
        marks_starts: bool,
        may_start_within_word: bool,
        first_piece: int,
        word_score: float,
        token_score: float,
        /,
    ) -> None: ...

class PhraseTree:
    def __init__(
        self,
        children: dict[tuple[int, int, int], int],
        advances: list[float],
        bonuses: list[float],
        pauses: list[bool],
        after_first_word: list[int],
        /,
    ) -> None: ...

def decoding_graph(
    grammar: Batch, spellings: Spellings, speller: Speller, blank: int, unknown_word: int, keeps_lexicon_scores: bool, /
) -> tuple[_Built, _Floats, _Floats, _Rows, tuple[int, int], tuple[int, int], float]: ...
def lexicon_tree(
    splits: _Ints,
    symbols: _Ints,
    words: _Ints,
    scores: _Floats,
    lexicon_scores: _Floats,
    first_extra_word: int,
    pieces: list[tuple[list[int], int]],
    separator: int,
    pauses: list[tuple[int, float]],
    speller: Speller,
    num_classes: int,
    /,
) -> tuple[_Built, _Floats, _Floats, _Rows, _Ints, NDArray[np.bool_]]: ...
def phrase_paths(
    graph: Batch,
    word_splits: _Ints,
    words: _Ints,
    blank: int,
    separator: int,
    unknown_word: int,
    silent_tokens: list[int],
    tree: PhraseTree,
    starts: list[int],
    /,
) -> tuple[int, _Ints, _Ints, _Ints, _Floats]: ...

class WordLatticeLimits:
    def __init__(
        self, beam: float, free_work: int, work_per_link: int, narrowed_ways: int, spellings: int, /
    ) -> None: ...

def word_lattices(
    frames: Batch,
    output_splits: _Ints,
    outputs: _Ints,
    am_scores: _Floats,
    lm_scores: _Floats,
    lexicon_scores: _Floats,
    roles: list[int],
    unknown_word: int,
    first_piece: int,
    limits: WordLatticeLimits,
    /,
) -> dict[str, Any]: ...
