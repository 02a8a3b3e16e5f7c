"""How words are spelled in tokens, and the transducer that reads them."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise

import torch

from fsa.algorithms.arc_sort import arc_sort
from fsa.core.columns import from_columns
from fsa.core.files import FilePath, naming, numbered_fields, read_text
from fsa.core.fsa import Fsa
from fsa.core.symbols import SymbolTable

WORD_ENDS = ("|", "<space>")
_WORD_PIECE_MARK = "\u2581"


class Lexicon:
    """Words, each with one or more spellings in the tokens of a network. Token 0, the blank, spells nothing.

    Where the tokens have `|` or `<space>` and no spelling joins it to other tokens, it is added to the
    end of each: such a network emits it after every word. Marks such as `#1` at the end of a spelling
    are dropped, since `to_fsa` adds its own.
    """

    def __init__(self, entries: Iterable[tuple[str, Sequence[str]]], tokens: SymbolTable) -> None:
        """From pairs of a word and its tokens."""
        self.tokens = tokens
        spelled = list(dict.fromkeys((word, _token_ids(word, spelling, tokens)) for word, spelling in entries))
        word_end = next((tokens[name] for name in WORD_ENDS if name in tokens), 0)
        if word_end and not any(word_end in ids and len(ids) > 1 for _, ids in spelled):
            spelled = [(word, ids if ids == (word_end,) else (*ids, word_end)) for word, ids in spelled]
        self._entries = spelled

    @staticmethod
    def from_file(filename: FilePath, tokens: SymbolTable) -> Lexicon:
        """Read lines of `word token token ...`. A word may have several."""
        entries = []
        text = read_text(filename)
        with naming(filename):
            for line, (word, *spelling) in numbered_fields(text):
                with naming(f"line {line}"):
                    _token_ids(word, spelling, tokens)
                entries.append((word, spelling))
            if not entries:
                raise ValueError("the lexicon is empty")
        return Lexicon(entries, tokens)

    @staticmethod
    def spell(words: Iterable[str], tokens: SymbolTable) -> Lexicon:
        """Spell words one token to a character, leaving out those with a character that is not a token."""
        if any(str(token).startswith(_WORD_PIECE_MARK) for token in tokens._sym2id):
            raise ValueError("the tokens are word pieces, so words cannot be spelled letter by letter; give a lexicon")
        letters = tokens._sym2id.keys() - {tokens.eps, *WORD_ENDS}
        return Lexicon(((word, word) for word in words if letters.issuperset(word)), tokens)

    @property
    def words(self) -> list[str]:
        return list(dict.fromkeys(word for word, _ in self._entries))

    def to_fsa(self, words: SymbolTable, backoff_label: int | None = None) -> Fsa:
        """An arc-sorted transducer from tokens to any sequence of those words that are in `words`.

        Given the `backoff_label` of a grammar, the result composes with it into a graph that can be
        determinized. Labels above every token then pass the back-off arcs through, and tell apart
        spellings that are equal or begin one another.
        """
        entries = [(words[word], ids) for word, ids in self._entries if words._sym2id.get(word)]
        arcs = []  # source, destination, token, word
        if backoff_label is not None:
            first_extra = max(self.tokens.ids) + 1
            arcs.append((0, 0, first_extra, backoff_label))
            entries = _disambiguated(entries, first_extra + 1)
        num_states = 1
        for word, ids in entries:
            path = [0, *range(num_states, num_states + len(ids) - 1), 0]
            num_states += len(ids) - 1
            arcs += [(path[i], path[i + 1], token, 0 if i else word) for i, token in enumerate(ids)]
        arcs.append((0, num_states, -1, -1))
        sources, dests, labels, aux_labels = torch.tensor(arcs, dtype=torch.int32, device="cpu").t().contiguous()
        lexicon = from_columns(num_states + 1, sources, dests, labels, {"aux_labels": aux_labels})
        lexicon.labels_sym, lexicon.aux_labels_sym = self.tokens, words
        return arc_sort(lexicon)


def _token_ids(word: str, spelling: Sequence[str], tokens: SymbolTable) -> tuple[int, ...]:
    if len(spelling) > 1 and re.fullmatch(r"#[0-9]+", spelling[-1]):
        spelling = spelling[:-1]
    if not spelling:
        raise ValueError(f"the word {word!r} has no tokens")
    ids = tuple(tokens._sym2id.get(token, 0) for token in spelling)
    if 0 in ids:
        token = spelling[ids.index(0)]
        raise ValueError(
            f"the word {word!r} uses {token!r}, which is {'the blank' if token in tokens else 'not a token'}"
        )
    return ids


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
