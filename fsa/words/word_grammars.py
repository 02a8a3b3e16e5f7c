"""Grammars in the forms that users write, as acceptors of words."""

import json
import math
import os
import re
import warnings
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

import torch

from fsa.algorithms.connect import connect
from fsa.algorithms.determinize import determinize
from fsa.algorithms.minimize import minimize
from fsa.algorithms.remove_epsilon import remove_epsilon
from fsa.core.files import FilePath, naming, numbered_fields, read_text, split_fields
from fsa.core.fsa import Fsa
from fsa.core.symbols import SymbolTable
from fsa.io.saved import binary_format, load
from fsa.words.jsgf import is_jsgf, jsgf_arcs
from fsa.words.lexicon import Lexicon
from fsa.words.word_arcs import WordArcs
from fsa.words.written import is_sayable, spoken_parts
from ragged.launch import eager

Grammar = Fsa | FilePath | Iterable[str]

_UNSPOKEN = re.compile(r"<eps>|</?s>|#\d+")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf(inity)?", re.IGNORECASE)
_JSON_LIST = re.compile(r'^[ \t]*\[\s*"', re.MULTILINE)
# Read as lists, their lines of markup would become sentences.
_OTHER_FORMATS = {
    "SRGS": re.compile(r"\A\s*(<\?xml|<grammar\s|#ABNF)"),
    "Sphinx's FSG": re.compile(r"^[ \t]*FSG_BEGIN\b", re.MULTILINE),
}
_FREE_ARCS, _MOST_GROWTH = 10_000, 4  # Determinizing may make a grammar this much larger.


@eager
def read_grammar(grammar: Grammar, *, rule: str | None = None) -> Fsa:
    """A `grammar` as an acceptor on the CPU, whose `labels_sym` names its words and whose scores are natural logs.

    `grammar` is a list of sentences, the text of a JSGF grammar, an acceptor that has `labels_sym`, or a file. A file
    holds JSGF, a sentence on each line, a JSON list of them, OpenFst text whose labels are words, or an automaton that
    `load` opens. Alternatives that have no weights are equally likely. `rule` picks one rule of JSGF, not all the
    public ones.

    >>> grammar = read_grammar("public <command> = (open | close) [the] door;")
    >>> grammar.labels_sym["door"]
    4
    """
    if isinstance(grammar, str) and is_jsgf(grammar):
        return _checked(jsgf_arcs(grammar, None, rule).to_fsa())
    if isinstance(grammar, (str, os.PathLike)):
        contents = load(grammar) if os.path.isfile(grammar) and binary_format(grammar) else read_text(grammar)
        with naming(grammar):
            if isinstance(contents, str) and is_jsgf(contents):
                return _checked(jsgf_arcs(contents, Path(grammar), rule).to_fsa())
            return read_grammar(contents if isinstance(contents, Fsa) else _from_text(contents), rule=rule)
    if rule is not None:
        raise ValueError("a rule can be chosen only from a JSGF grammar")
    if isinstance(grammar, Fsa):
        return _checked(grammar)
    sentences = list(grammar)
    if wrong := [sentence for sentence in sentences if not isinstance(sentence, str)]:
        raise TypeError(f"the grammar's sentences must be strings, but one is {wrong[0]!r}")
    return _checked(_from_sentences(map(split_fields, sentences)))


def _from_text(text: str) -> Fsa | list[str]:
    if _JSON_LIST.search(text):
        if not isinstance(sentences := json.loads(text), list):
            raise ValueError("a grammar in JSON must be a list of sentences")
        if wrong := [each for each in sentences if not isinstance(each, str)]:
            raise ValueError(f"the sentences must be strings, but one is {wrong[0]!r:.40}")
        return list(sentences)
    for name, signs in _OTHER_FORMATS.items():
        if signs.search(text):
            raise ValueError(f"this grammar is in {name}, which is not supported; write it in JSGF")
    lines = [(number, fields) for number, fields in numbered_fields(text) if not fields[0].startswith("#")]
    if any(fields == ["\\data\\"] for _, fields in lines):
        raise ValueError("this is an n-gram model, and not a grammar; give it as the language model")
    arcs = sum(len(fields) > 2 and fields[0].isdecimal() and fields[1].isdecimal() for _, fields in lines)
    ends = sum(len(fields) <= 2 and fields[0].isdecimal() for _, fields in lines)
    if arcs and 2 * (arcs + ends) > len(lines):
        return _from_openfst(lines)
    return _from_sentences(fields for _, fields in lines)


def _from_sentences(sentences: Iterable[list[str]]) -> Fsa:
    arcs, distinct = WordArcs(), dict.fromkeys(map(tuple, sentences))
    for words in distinct:
        arcs.add_chain(arcs.START, arcs.END, words, -math.log(len(distinct)))
    return arcs.to_fsa()


def _from_openfst(lines: list[tuple[int, list[str]]]) -> Fsa:
    """`source dest word [word] [cost]`, and `state [cost]` for a final state."""
    arcs = WordArcs()
    state = cache(lambda _number: arcs.new_state())
    for line, fields in lines:
        has_cost = len(fields) in (2, 4, 5) and _NUMBER.fullmatch(fields[-1])
        score, fields = (-float(fields[-1]), fields[:-1]) if has_cost else (0.0, fields)
        if len(fields) not in (1, 3, 4) or not all(map(str.isdecimal, fields[:2])):
            raise ValueError(f"line {line}: expected `source dest word [cost]`, or a final `state [cost]`")
        if line == lines[0][0]:
            arcs.add(arcs.START, state(int(fields[0])), None, 0.0)
        if len(fields) == 1:
            arcs.add(state(int(fields[0])), arcs.END, None, score)
        else:
            arcs.add(state(int(fields[0])), state(int(fields[1])), fields[2], score)
    if all(_NUMBER.fullmatch(fields[2]) for _, fields in lines if len(fields) > 2):
        raise ValueError("the arcs have ids and no words; attach the table with `fsa convert --isymbols`")
    return arcs.to_fsa()


def _checked(grammar: Fsa) -> Fsa:
    table = getattr(grammar, "labels_sym", None)
    if grammar._structure.batched or not isinstance(table, SymbolTable):
        raise ValueError("a grammar must be one automaton, with labels_sym to name its words")
    if "graph_version" in grammar._non_tensor_attr:
        raise ValueError("this is a compiled graph, and not a grammar; give it as the graph")
    if not (grammar.scores < math.inf).all():
        raise ValueError("the grammar has a score that is NaN or +inf")
    if unnamed := [label for label in grammar.labels.unique().tolist() if label > 0 and label not in table]:
        raise ValueError(f"the grammar has the label {unnamed[0]}, which its labels_sym lacks")
    grammar = connect(grammar.detach().to("cpu"))
    if not (grammar.labels > 0).any():
        raise ValueError("the grammar has no sentence with a word in it")
    return grammar


def spoken_grammar(grammar: Grammar, lexicon: Lexicon, may_back_off: bool) -> tuple[Fsa, list[str]]:
    """A compact acceptor of the sentences that can be spelled, and the words of its labels from 1.

    It has no epsilons, unless it `may_back_off` and they are those of an n-gram model, whose removal would not fit.
    """
    given = read_grammar(grammar)
    spoken = _in_spoken_words(given, lexicon)
    table, keeps_epsilons = spoken.labels_sym, may_back_off and spoken.num_arcs > _FREE_ARCS and _backs_off(spoken)
    if not keeps_epsilons:
        spoken = connect(remove_epsilon(spoken))
        with suppress(RuntimeError):  # Weighted cycles may leave no deterministic form, which only costs speed.
            spoken = determinize(spoken, max_arcs=_FREE_ARCS + _MOST_GROWTH * spoken.num_arcs)
        spoken = minimize(spoken, push=bool((spoken.scores <= 0).all()))
    return spoken, [str(table[label]) for label in range(1, len(table))]


def _in_spoken_words(grammar: Fsa, lexicon: Lexicon) -> Fsa:
    """Without punctuation, and without the arcs of words that cannot be spelled."""
    names = {label: str(grammar.labels_sym[label]) for label in grammar.labels.unique().tolist() if label > 0}
    parts = {label: [] if _UNSPOKEN.fullmatch(word) else spoken_parts(word, lexicon) for label, word in names.items()}
    unsaid = {label: names[label] for label, own in parts.items() if not all(is_sayable(w, lexicon) for w in own)}
    structure, final = grammar._structure, grammar._structure.num_states - 1
    arcs, columns = WordArcs(final), (structure.sources(), structure.dests, grammar.labels, grammar.scores)
    for source, dest, label, score in zip(*(column.tolist() for column in columns)):
        if label not in unsaid:
            arcs.add_chain(source, arcs.END if label == -1 else dest, parts.get(label, ()), score)
    spoken = connect(arcs.to_fsa())
    cause = "cannot be spelled in the tokens" if lexicon._writes_words else "are not in the lexicon"
    examples = ", ".join(map(repr, list(unsaid.values())[:3]))
    if not (spoken.labels > 0).any():
        raise ValueError(
            f"no sentence of the grammar can be said: words {f'such as {examples} ' * bool(unsaid)}{cause}"
        )
    if unsaid:
        message = f"{len(unsaid)} of the grammar's {len(names)} words {cause}, such as {examples}"
        warnings.warn(f"{message}, so their sentences are left out; write them as they are said", stacklevel=1)
    return spoken


def _backs_off(grammar: Fsa) -> bool:
    """Whether each state has at most one epsilon and one final arc, and epsilons make only short chains."""
    structure, labels = grammar._structure, grammar.labels
    sources, final = structure.sources(), structure.num_states - 1
    if any(sources[labels == label].bincount(minlength=1).max() > 1 for label in (0, -1)):
        return False
    shorter = torch.full((final + 1,), final, dtype=torch.int32, device="cpu")
    shorter[sources[labels == 0]] = structure.dests[labels == 0]
    for _ in range(4):
        shorter = shorter[shorter]
    return bool((shorter == final).all())
