"""Favouring listed words and phrases in a compiled graph."""

import re
import warnings
from collections.abc import Mapping
from dataclasses import replace

import torch

from fsa.algorithms.host import to_host
from fsa.core.files import split_fields, split_words
from fsa.core.fsa import Fsa
from fsa.decoding.additions import with_arcs
from fsa.decoding.graph import DecodingGraph, WordStarts, compiled_graph
from fsa.decoding.new_words import with_words
from fsa.words.case import WordFinder, folded
from fsa.words.lexicon import Lexicon, checked_cost, is_marker
from fsa.words.vocabulary import Vocabulary
from fsa.words.written import is_sayable, is_symbolic, spoken_parts
from ragged import RaggedTensor, _native
from ragged.indexes import gather, true_positions
from ragged.launch import eager

Phrase = tuple[str, ...]
_LARGEST_BONUS = 1e30
_LAST_NUMBER = re.compile(r"([ \t]+)[-+]?\d{1,2}(\.\d+)?$")


class BadPhrase(ValueError):
    """Its arguments are the phrase, as it was given, and the cause."""

    def __str__(self) -> str:
        return f"cannot boost {' '.join(split_fields(self.args[0]))!r}: {self.args[1]}"


@eager
def boosted(graph: Fsa, phrases: Mapping[str, float]) -> Fsa:
    """A copy of a `graph` from `compile_hlg` that favours `phrases`, a map from each word or phrase to its bonus.

    A bonus is in natural logs. It goes in the attribute `boost_scores`, which a search adds to the scaled `scores`.
    Part of it is added at each token, so that the beam keeps a rare name until it ends. Words that the graph lacks are
    added, at the cost of spelling them, except to a grammar. Of two phrases that overlap in part, only one gains.
    Punctuation is read as by `align`, and a phrase that still cannot be spelled is skipped with a warning.
    """
    return with_boosts(compiled_graph(graph), phrases).to_fsa()


def with_boosts(graph: DecodingGraph, phrases: Mapping[str, float]) -> DecodingGraph:
    lexicon, starts = graph.lexicon(), _checked_starts(graph)
    bonuses, new_words = PhraseReader(graph.vocabulary.known_words(), lexicon).resolved(phrases)
    if graph.is_grammar and new_words:
        examples, lacking = ", ".join(map(repr, new_words[:3])), set(new_words)
        warnings.warn(f"skipped the boosts with words that the grammar lacks, such as {examples}", stacklevel=1)
        bonuses, new_words = {phrase: bonus for phrase, bonus in bonuses.items() if lacking.isdisjoint(phrase)}, []
    device, graph = graph.acceptor.device, graph.to("cpu")
    if new_words:
        graph = with_words(graph, starts, new_words, lexicon)
    return _with_phrase_paths(_with_word_bonuses(graph, bonuses), bonuses, lexicon).to(device)


def _checked_starts(graph: DecodingGraph) -> WordStarts:
    starts = graph.word_starts
    if (
        starts is None
        or not starts.unigram
        or graph.acceptor.shape != (starts.num_states, None)
        or max([*starts.unigram, *starts.spelling]) >= starts.num_states - 1
        or not isinstance(graph.outputs, RaggedTensor)
        or (starts.spelling and not graph.vocabulary.is_open)
    ):
        raise ValueError(
            "only a graph as compile_hlg made it can be boosted, not a batch, a lattice or a rewritten one"
        )
    return starts


class PhraseReader:
    """Finds the words of phrases among the `known` ones, in any case."""

    def __init__(self, known: list[str], lexicon: Lexicon) -> None:
        self._finder, self._lexicon = WordFinder(known), lexicon

    def resolved(
        self, phrases: Mapping[str, float], may_be_negative: bool = False
    ) -> tuple[dict[Phrase, float], list[str]]:
        """The phrases in the known words' own case, and the words that those lack."""
        if not all(isinstance(phrase, str) for phrase in phrases):
            raise TypeError("phrases must map each word or phrase, as a string, to its bonus")
        new_words: dict[str, str] = {}  # By their folded forms.

        def as_known(word: str) -> str:
            return next(iter(self._finder.matches(word, strict=True)), None) or new_words.setdefault(folded(word), word)

        bonuses: dict[Phrase, float] = {}
        skipped: dict[str, str] = {}  # With the word that cannot be spelled.
        for text, bonus in phrases.items():
            bonus = checked_bonus(bonus, f"the boost of {text!r}", may_be_negative)
            words = self._spoken(text)
            if unspelled := [word for word in words if not self._is_usable(word)]:
                skipped[text] = unspelled[0]
            else:
                phrase = tuple(map(as_known, words))
                bonuses[phrase] = max(bonus, bonuses.get(phrase, bonus))
        self._report(skipped, len(phrases))
        return bonuses, list(new_words.values())

    def _is_usable(self, word: str) -> bool:
        if known := self._finder.matches(word, strict=True):
            return bool(self._lexicon._scored_spellings(known[0]))
        return word != "<eps>" and is_sayable(word, self._lexicon)

    def _spoken(self, text: str) -> list[str]:
        written = split_words(text, lambda word: word in self._finder or self._lexicon._scored_spellings(word))
        words = [
            w for word in written for w in ([word] if self._is_usable(word) else spoken_parts(word, self._lexicon))
        ]
        if not words:
            raise BadPhrase(text, "it has no words")
        return words

    def _report(self, skipped: dict[str, str], num_phrases: int) -> None:
        """Digits, symbols and foreign names are to be expected, unlike a bonus with no colon, or many plain words."""
        cause = "cannot be spelled in the tokens" if self._lexicon._writes_words else "is not in the lexicon"

        numbers = {text: found for text in skipped if (found := _LAST_NUMBER.search(text))}

        def is_suspect(text: str, word: str) -> bool:
            if text in numbers:  # A column of bonuses, unlike the odd Apollo 13.
                return "\t" in numbers[text][1] or len(numbers) == num_phrases > 1
            if is_symbolic(word):
                return word == "<eps>" or is_marker(word)
            return word.isascii() or len(skipped) == num_phrases

        suspects = [text for text, word in skipped.items() if is_suspect(text, word)]
        if suspects and 3 * len(suspects) >= num_phrases:
            raise BadPhrase(suspects[0], f"the word {skipped[suspects[0]]!r} {cause}")
        if skipped:
            examples = ", ".join(map(repr, list(skipped)[:3]))
            message = f"skipped {len(skipped)} of {num_phrases} boosts with a word that {cause}: {examples}"
            warnings.warn(f"{message}; write them as they are said", stacklevel=1)


def checked_bonus(bonus: float, name: str, may_be_negative: bool) -> float:
    if not may_be_negative:
        return checked_cost(bonus, name)
    if not abs(bonus) < _LARGEST_BONUS:
        raise ValueError(f"{name} must be a finite number, not {bonus}")
    return float(bonus)


def _with_word_bonuses(graph: DecodingGraph, bonuses: dict[Phrase, float]) -> DecodingGraph:
    """A single word gains on each arc that ends it, whatever its context. The other columns are shared."""
    table, outputs = graph.vocabulary.words, graph.outputs
    assert isinstance(outputs, RaggedTensor)
    by_word = torch.zeros(len(table) + 2, dtype=graph.acceptor.scores.dtype, device="cpu")
    for phrase, bonus in bonuses.items():
        if len(phrase) == 1:
            by_word[table[phrase[0]]] = bonus
    gains = gather(by_word, outputs.values.clamp(0, len(table) + 1))
    gaining = true_positions(gains)
    arcs = torch.searchsorted(outputs.shape.row_splits(1), gaining, right=True) - 1
    scores = torch.zeros_like(graph.acceptor.scores).add_(0 if graph.boost_scores is None else graph.boost_scores)
    return replace(graph, boost_scores=scores.index_add_(0, arcs, gains[gaining]))


def _with_phrase_paths(graph: DecodingGraph, bonuses: dict[Phrase, float], lexicon: Lexicon) -> DecodingGraph:
    acceptor, outputs, vocabulary, starts = graph.acceptor, graph.outputs, graph.vocabulary, graph.word_starts
    assert starts is not None and isinstance(outputs, RaggedTensor)
    tree = _PhraseTree(vocabulary, lexicon)
    for phrase, bonus in bonuses.items():
        # A copied path misses the copies of shorter phrases within it, so it carries their bonuses.
        parts = (phrase[begin:end] for begin in range(len(phrase)) for end in range(begin + 2, len(phrase) + 1))
        tree.add(phrase, bonus, sum(bonuses.get(part, 0.0) for part in parts))
    num_states, *columns = _native.phrase_paths(
        to_host(acceptor._structure, acceptor.labels),
        outputs.shape.row_splits(1).numpy(),
        outputs.values.contiguous().numpy(),
        vocabulary.blank,
        _native.NO_TOKEN if lexicon.separator is None else lexicon.separator,
        vocabulary.unknown_word if vocabulary.is_open else 0,
        list(vocabulary.silent_tokens),
        _native.PhraseTree(tree.children, tree.advances, tree.bonuses, tree.pauses, tree.after_first_word),
        [0, *starts.unigram, *starts.spelling],
    )
    sources, dests, originals, gains = map(torch.from_numpy, columns)
    graph, added = with_arcs(graph, num_states, sources, dests, originals, gather(acceptor.labels, originals))
    assert graph.boost_scores is not None
    graph.boost_scores[added] += gains
    return replace(graph, word_starts=starts._replace(num_states=graph.acceptor._structure.num_states))


class _PhraseTree:
    """As in cuda/host/phrase_paths.h. The spellings of one word meet again at its end."""

    def __init__(self, vocabulary: Vocabulary, lexicon: Lexicon) -> None:
        self.ids, self.lexicon = vocabulary.words, lexicon
        self.children: dict[tuple[int, int, int], int] = {}
        self.word_ends: dict[tuple[int, int], int] = {}  # (node, word) -> node
        self.advances, self.bonuses, self.pauses = [0.0], [-1.0], [False]
        self.after_first_word = [0] * (len(self.ids) + 1)

    def _node(self, known: int | None, advance: float) -> int:
        if known is None:
            known = len(self.advances)
            self.advances.append(0.0)
            self.bonuses.append(-1.0)
            self.pauses.append(False)
        self.advances[known] = max(self.advances[known], advance)
        return known

    def add(self, phrase: Phrase, lent: float, kept: float) -> None:
        """A path is lent an even share for each word, and within that for each token."""
        start, share = 0, lent / len(phrase)
        for i, word in enumerate(phrase):
            index = self.ids[word]
            # A phrase settles up at its end, so nothing stays lent to a longer one that goes on from there.
            end = self._node(self.word_ends.get((start, index)), share * (i + 1) * (i + 1 < len(phrase)))
            self.word_ends[start, index], self.pauses[end] = end, True
            for spelling in self.lexicon._scored_spellings(word):
                node = start
                for depth, token in enumerate(spelling[:-1], 1):
                    edge = (node, token, 0)
                    node = self.children[edge] = self._node(
                        self.children.get(edge), share * (i + depth / len(spelling))
                    )
                self.children[node, spelling[-1], index] = end
            if i == 0 and len(phrase) > 1:
                self.after_first_word[index] = end
            start = end
        self.bonuses[start] = kept
