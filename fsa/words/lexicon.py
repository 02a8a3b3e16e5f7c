"""How words are spelled in tokens, and the transducer that reads them."""

from __future__ import annotations

import copy
import json
import math
import operator
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any

import torch

from fsa.algorithms.arc_sort import arc_sort
from fsa.core.columns import from_columns
from fsa.core.files import FilePath, naming, read_bytes, read_text
from fsa.core.fsa import Fsa
from fsa.core.symbols import SymbolTable
from fsa.words.alphabet import Alphabet
from fsa.words.case import WordFinder, folded
from fsa.words.dictionary import dictionary_entries
from fsa.words.scripts import UNSPACED, is_unspaced
from fsa.words.token_texts import WORD_PIECE_MARK, as_word
from fsa.words.tokenizers import SentencePieces, Tokenizer, unpacked_tokenizer
from fsa.words.tokens import DISAMBIGUATION_MARK, Tokens, as_label, label_names, read_tokens, tokens_and_tokenizer
from ragged.arguments import checked

Spelling = tuple[int, ...]
Entry = tuple[str, Sequence[str]] | tuple[str, Sequence[str], float]

MAX_SPELLING = 1000  # Tokens. Building a prefix tree recurses this deep.
_NOT_WORDS = ("<s>", "</s>", "<unk>", "[unk]")


class Lexicon:
    """Words, each with one or more spellings in the tokens of a network.

    Where the tokens have `|` or `<space>` and no spelling joins it to other tokens, it is added to the
    end of each: such a network emits it after every word. Marks such as `#1` at the end of a spelling
    are dropped, since `to_fsa` adds its own.

    `blank` spells nothing. It is a token's name or id, or the id after the last. By default it is `<blk>` or `<blank>`.
    Failing those it is guessed, and decoding and alignment correct the guess by the network's output.
    `silence` is a token that may stand between words, at `silence_cost` nats each time. The attributes
    `blank`, `separator` and `silence` are ids; the last two may be None.

    >>> lexicon = Lexicon([("cab", "kab")], SymbolTable.from_str("a 0\\nb 1\\nk 2\\n| 3\\n<pad> 4"))
    >>> lexicon.spellings("CAB"), lexicon.blank, lexicon.separator
    ([(2, 0, 1)], 4, 3)
    """

    _is_loose = False  # Whether a word may do without its first piece's mark, where a network leaves that out.

    @checked
    def __init__(
        self,
        entries: Iterable[Entry],
        tokens: Tokens,
        *,
        blank: int | str | None = None,
        silence: int | str | None = None,
        silence_cost: float = 0.0,
    ) -> None:
        """`entries` are pairs of a word and its tokens, or triples that add the probability of that spelling.

        `tokens` names the network's classes, as for `read_tokens`.
        """
        self.tokens, tokenizer = tokens_and_tokenizer(tokens)
        self._alphabet = Alphabet(self.tokens, blank, silence)
        self.blank, self.separator, self.silence = (
            self._alphabet.blank,
            self._alphabet.separator,
            self._alphabet.silence,
        )
        self.silence_cost = checked_cost(silence_cost, "silence_cost")
        self._tokenizer: Tokenizer | None = tokenizer if self._alphabet.has_pieces else None
        entries = list(entries)
        for i, entry in enumerate(entries):
            if not (isinstance(entry, (tuple, list)) and len(entry) in (2, 3) and isinstance(entry[0], str)):
                raise TypeError(f"entries[{i}] must be a word, its tokens and perhaps a probability, not {entry!r}")
        self._list([self._checked(*entry) for entry in entries])

    def _checked(self, word: str, spelling: Sequence[str], probability: float = 1.0) -> tuple[str, Spelling, float]:
        if len(spelling) > 1 and DISAMBIGUATION_MARK.fullmatch(spelling[-1]):
            spelling = spelling[:-1]
        if not 0 < len(spelling) <= MAX_SPELLING:
            raise ValueError(f"the word {word!r} has {f'over {MAX_SPELLING}' if spelling else 'no'} tokens")
        ids = tuple(self.tokens._sym2id.get(token, self.blank) for token in spelling)
        if self.blank in ids:
            token = spelling[ids.index(self.blank)]
            problem = "the blank" if token in self.tokens else "not a token"
            raise ValueError(f"the word {word!r} uses {token!r}, which is {problem}")
        if not 0 < probability <= 1:
            raise ValueError(f"the word {word!r} has the probability {probability}, which must be above 0 and up to 1")
        return word, ids, math.log(probability)

    def _list(self, entries: list[tuple[str, Spelling, float]]) -> None:
        end = self.separator
        if end is not None and not any(end in ids and len(ids) > 1 for _, ids, _ in entries):
            entries = [(word, ids if ids == (end,) else (*ids, end), score) for word, ids, score in entries]
        for cached in ("_finder", "_loose_copy"):
            self.__dict__.pop(cached, None)
        self._listed: dict[str, dict[Spelling, float]] = {}  # With separators, and log-probabilities.
        for word, ids, score in entries:
            scores = self._listed.setdefault(word, {})
            scores[ids] = max(score, scores.get(ids, score))

    @staticmethod
    @checked
    def from_file(
        filename: FilePath,
        tokens: Tokens,
        *,
        blank: int | str | None = None,
        silence: int | str | None = None,
        silence_cost: float = 0.0,
    ) -> Lexicon:
        """Read `filename`, with lines of `word [probability] token token ...`, as Kaldi and CMUdict have them.

        A word may repeat. The other arguments are as for `Lexicon`.
        """
        lexicon = Lexicon((), tokens, blank=blank, silence=silence, silence_cost=silence_cost)
        entries = []
        text = read_text(filename)
        with naming(filename):
            for line, word, spelling, probability in dictionary_entries(text, lexicon.tokens):
                with naming(f"line {line}"):
                    entries.append(lexicon._checked(word, spelling, probability))
            if not entries:
                raise ValueError("the lexicon is empty")
        lexicon._list(entries)
        return lexicon

    @staticmethod
    @checked
    def spell(words: Iterable[str], tokens: Tokens, *, blank: int | str | None = None) -> Lexicon:
        """A lexicon that spells `words` one token to a character, leaving out those with a character that is not a
        token.

        The other arguments are as for `Lexicon`.
        """
        return Lexicon((), tokens, blank=blank)._spelling(words)

    @staticmethod
    def from_sentencepiece(
        filename: FilePath,
        tokens: Tokens | None = None,
        words: Iterable[str] = (),
        *,
        blank: int | str | None = None,
        silence: int | str | None = None,
        silence_cost: float = 0.0,
    ) -> Lexicon:
        """A lexicon that spells any word as the sentencepiece model in `filename` does, and that lists `words`.

        Give `tokens` if the network numbers the pieces otherwise. The other arguments are as for `Lexicon`.
        """
        data, tokens = read_bytes(filename), None if tokens is None else read_tokens(tokens)
        with naming(filename):
            model = SentencePieces(data)
            pieces = model.names
            tokens = SymbolTable(dict(enumerate(pieces))) if tokens is None else tokens
            if 2 * (shared := sum(piece in tokens for piece in pieces)) < len(pieces):
                raise ValueError(f"only {shared} of the model's {len(pieces)} pieces are among the tokens")
        lexicon = Lexicon((), tokens, blank=blank, silence=silence, silence_cost=silence_cost)
        lexicon._tokenizer = model
        return lexicon._spelling(words)

    def _spelling(self, words: Iterable[str]) -> Lexicon:
        """A lexicon like this one that lists these words, spelled by rule."""
        words = list(words)
        if wrong := [word for word in words if not isinstance(word, str)]:
            raise TypeError(f"words must be strings, but one is {wrong[0]!r}")
        if words and self._tokenizer is None and self._needs_tokenizer:
            raise ValueError(
                "the tokens are word pieces, so words cannot be spelled letter by letter; give a lexicon, a "
                "sentencepiece model or a tokenizer.json, or decode with the language model and no graph"
            )
        lexicon = copy.copy(self)
        lexicon._list([(word, ids, 0.0) for word in words for ids in self._by_rule(word)])
        return lexicon

    @property
    def _needs_tokenizer(self) -> bool:
        """Whether the fewest pieces are often not those that the network learned."""
        has_long_pieces = any(str(name)[:1] == WORD_PIECE_MARK != name for name in self.tokens._sym2id)
        return has_long_pieces and not is_unspaced(list(self._alphabet.letters))

    def _by_rule(self, word: str) -> list[Spelling]:
        if not 0 < len(word) < MAX_SPELLING or is_marker(word):
            return []
        for form in self._alphabet.forms(word):
            found = [self._alphabet.split(form) if self._tokenizer is None else self._encoded(self._tokenizer, form)]
            if self._may_be_unmarked(word):
                found.append(self._alphabet.split(form, marked=False))
            if usable := [ids for ids in found if ids and len(ids) <= MAX_SPELLING]:
                return usable
        return []

    def _encoded(self, tokenizer: Tokenizer, text: str) -> Spelling | None:
        ids = tuple(self.tokens._sym2id.get(piece, self.blank) for piece in tokenizer.pieces(text))
        return ids if all(map(self._alphabet.texts.__contains__, ids)) else None

    def _may_be_unmarked(self, word: str) -> bool:
        """In scripts without spaces, and with byte-level pieces, which do not mark a sentence's first word."""
        return self._is_loose and (self._alphabet.is_byte_level or bool(UNSPACED.match(word)))

    def _loosened(self) -> Lexicon:
        """For decoding and aligning, where it is unknown whether the network has learned to part words.

        For scripts without spaces, the separator becomes a silence, which may stand between words but need not.
        """
        return self._loose_copy or self

    @cached_property
    def _loose_copy(self) -> Lexicon | None:
        end, alphabet = self.separator, self._alphabet
        frees_separator = end is not None and self.silence is None and is_unspaced(list(alphabet.letters))
        if not (frees_separator or alphabet.is_byte_level or (alphabet.has_pieces and alphabet.may_be_unspaced)):
            return None
        lexicon = copy.copy(self)
        lexicon._is_loose = alphabet.has_pieces
        if frees_separator:
            lexicon._alphabet = copy.copy(self._alphabet)
            lexicon.separator = lexicon._alphabet.separator = None
            lexicon.silence = lexicon._alphabet.silence = end
            lexicon.silence_cost = 0.0
            scored = ((word, *pair) for word, listed in self._listed.items() for pair in listed.items())
            lexicon._list([(word, _without_last(ids, end), score) for word, ids, score in scored])
        return lexicon

    @property
    def words(self) -> list[str]:
        """The words that it lists, each once."""
        return list(self._listed)

    @property
    def _entries(self) -> list[tuple[str, Spelling]]:
        return [(word, ids) for word, spellings in self._listed.items() for ids in spellings]

    @cached_property
    def _finder(self) -> WordFinder:
        return WordFinder(self._listed)

    @cached_property
    def _writes_words(self) -> bool:
        """Whether the tokens are letters or pieces, not phones: most listed words are their tokens, joined."""
        words = [word for word in self._listed if not is_marker(word)]
        sample = words[:: len(words) // 500 + 1]
        texts = self._alphabet.texts
        written = sum(
            any(folded(as_word("".join(texts.get(i, "") for i in ids))) == folded(word) for ids in self._listed[word])
            for word in sample
        )
        return self._tokenizer is not None or self._alphabet.has_pieces or not sample or 2 * written > len(sample)

    def _look_up(self, word: str) -> dict[Spelling, float]:
        if word in self._listed:
            return self._listed[word]
        return {ids: score for match in self._finder.matches(word) for ids, score in self._listed[match].items()}

    def _scored_spellings(self, word: str) -> dict[Spelling, float]:
        """What the network emits for a word, with the separator, and the log-probability of each."""
        if listed := self._look_up(word):
            return listed
        end = () if self.separator is None else (self.separator,)
        return {ids + end: 0.0 for ids in self._by_rule(word)} if self._writes_words else {}

    @checked
    def spellings(self, word: str) -> list[Spelling]:
        """The token ids of each spelling of `word`, with no separator; [] if there is none.

        Case matters only where the lexicon or the tokens tell it apart. A word that is not listed is spelled by letters
        or pieces, unless the tokens are phones.
        """
        return list(dict.fromkeys(_without_last(ids, self.separator) for ids in self._scored_spellings(word)))

    @checked
    def to_fsa(self, words: SymbolTable, backoff_label: int | None = None) -> Fsa:
        """An arc-sorted transducer from tokens to any sequence of those words that are in `words`.

        Given the `backoff_label` of a grammar, the result composes with it into a graph that can be
        determinized. Labels above every token then pass the back-off arcs through, and tell apart
        spellings that are equal or begin one another. Label 0 is epsilon, so if the blank is not
        token 0, the two trade ids.
        """
        if backoff_label is not None and not 0 <= backoff_label < 2**31:
            raise ValueError(f"backoff_label must be a label, 0 or more, not {backoff_label}")
        listed = [(word, ids) for word, ids in self._entries if words._sym2id.get(word)]
        entries, scores = [(words[word], ids) for word, ids in listed], [self._listed[w][ids] for w, ids in listed]
        if self.silence is not None:
            entries, scores = [*entries, (0, (self.silence,))], [*scores, -self.silence_cost]
        arcs = []  # source, destination, token, word
        if backoff_label is not None:
            first_extra = max(*self.tokens.ids, self.blank) + 1
            arcs.append((0, 0, first_extra, backoff_label))
            entries = _disambiguated(entries, first_extra + 1)
        num_states, arc_scores = 1, [0.0] * len(arcs)
        for (word, ids), score in zip(entries, scores):
            labels = [as_label(token, self.blank) for token in ids]
            path = [0, *range(num_states, num_states + len(ids) - 1), 0]
            num_states += len(ids) - 1
            arcs += [(path[i], path[i + 1], label, 0 if i else word) for i, label in enumerate(labels)]
            arc_scores += [score, *[0.0] * (len(ids) - 1)]
        arcs.append((0, num_states, -1, -1))
        sources, dests, labels, aux_labels = torch.tensor(arcs, dtype=torch.int32, device="cpu").t().contiguous()
        per_arc = torch.tensor([*arc_scores, 0.0], dtype=torch.float32, device="cpu")
        lexicon = from_columns(num_states + 1, sources, dests, labels, {"scores": per_arc, "aux_labels": aux_labels})
        lexicon.labels_sym = label_names(self.tokens, self.blank)
        lexicon.aux_labels_sym = words
        return arc_sort(lexicon)

    def _packed(self) -> str:
        """All but the tokens and the blank, as one string: loading a graph does not look inside it."""
        entries = [(word, ids, score or 0) for word, listed in self._listed.items() for ids, score in listed.items()]
        contents: dict[str, Any] = {"silence": self.silence, "silence_cost": self.silence_cost, "model": None}
        contents["entries"] = entries
        if self._tokenizer is not None:
            contents[self._tokenizer.KEY] = self._tokenizer.packed()
        if self._is_loose:
            contents["is_loose"] = True
        return json.dumps(contents, separators=(",", ":"))

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_model" in state:  # Version 1.
            model = state.pop("_model")
            state["_tokenizer"] = None if model is None else SentencePieces(model.serialized_model_proto())
            state["_alphabet"] = Alphabet(state["tokens"], state["blank"], state["silence"])
        self.__dict__.update(state)


def _without_last(ids: Spelling, separator: int | None) -> Spelling:
    return ids[:-1] if ids[-1] == separator and len(ids) > 1 else ids


def is_marker(word: str) -> bool:
    """Whether this is a language model's name for something other than a word."""
    return word.lower() in _NOT_WORDS


def checked_cost(cost: float, name: str) -> float:
    if not 0 <= cost < 1e30:
        raise ValueError(f"{name} must be a finite number from 0 up, not {cost}")
    return float(cost)


def unpacked_lexicon(packed: str, tokens: SymbolTable, blank: int) -> Lexicon:
    """The inverse of `Lexicon._packed`."""
    try:
        return _unpacked(json.loads(packed), tokens, blank)
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError) as error:
        raise ValueError(f"the graph is damaged: its packed_lexicon cannot be read ({error})") from None


def _unpacked(stored: Any, tokens: SymbolTable, blank: int) -> Lexicon:
    lexicon = Lexicon((), tokens, blank=blank, silence=stored["silence"], silence_cost=stored["silence_cost"])
    lexicon._tokenizer, lexicon._is_loose = unpacked_tokenizer(stored), "is_loose" in stored
    entries = [(word, tuple(map(operator.index, ids)), float(score)) for word, ids, score in stored["entries"]]
    usable = set(tokens.ids) - {blank}
    for word, ids, score in entries:
        if not (isinstance(word, str) and ids and usable.issuperset(ids) and -1e30 < score <= 0):
            raise ValueError(f"the entry for {word!r:.40} is not a spelling in the tokens, with a probability")
    lexicon._list(entries)
    return lexicon


def _disambiguated(entries: list[tuple[int, tuple[int, ...]]], first_label: int) -> list[tuple[int, tuple[int, ...]]]:
    """End with a label of its own each spelling that is another's, or the start of another's."""
    uses = Counter(ids for _, ids in entries)
    ordered = sorted(uses)
    prefixes = {ids for ids, later in pairwise(ordered) if later[: len(ids)] == ids}
    given: Counter[tuple[int, ...]] = Counter()
    result = []
    for word, ids in entries:
        is_ambiguous = uses[ids] > 1 or ids in prefixes
        result.append((word, (*ids, first_label + given[ids]) if is_ambiguous else ids))
        given[ids] += 1
    return result
