"""The options that make a Decoder, which `fsa decode`, `fsa transcribe` and `fsa tune` share."""

import argparse
import math
import re
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from fsa.cli.acoustic_model import AcousticModel
from fsa.cli.batch_job import add_device_argument
from fsa.cli.compile import (
    VOCABULARY_DEFAULTS,
    add_grammar_arguments,
    add_lexicon_arguments,
    add_vocabulary_arguments,
    check_unused,
    flag,
    lexicon_from,
    vocabulary_options,
)
from fsa.core.files import FilePath, naming, numbered_lines, read_text
from fsa.core.progress import say
from fsa.decoding import decoder as defaults
from fsa.decoding.boost import BadPhrase, checked_bonus
from fsa.decoding.decoder import Decoder
from fsa.decoding.hlg import compile_hlg
from fsa.decoding.rejection import REJECT
from fsa.io.saved import load
from fsa.words.ngrams import NgramModel, load_lm
from fsa.words.ngrams.model import MODEL_SCALE
from fsa.words.word_grammars import read_grammar

# Each option of a Decoder: its meaning, and its defaults with --lm and with --graph.
_SEARCH_OPTIONS: dict[str, tuple[str, float, float]] = {
    "lm_scale": ("the language model's weight", MODEL_SCALE, defaults.LM_SCALE),
    "word_bonus": ("added for each word", defaults.WORD_BONUS, defaults.WORD_BONUS),
    "beam": ("the search's beam", defaults.LM_BEAM, defaults.BEAM),
    "lattice_beam": ("the beam of the alternatives kept", defaults.LATTICE_BEAM, defaults.LATTICE_BEAM),
    "min_active": ("the fewest states kept at a frame", defaults.LM_MIN_ACTIVE, defaults.MIN_ACTIVE),
    "max_active": ("the most states kept at a frame", defaults.LM_MAX_ACTIVE, defaults.MAX_ACTIVE),
}
# The colon before a line's bonus. Within a word it needs a number after it and none before, unlike that of 10:30.
_BONUS = re.compile(r"[ \t]:(?=[^ \t]+$)|(?<=[ \t]):(?=[ \t]+[-+]?[\d.]+$)|(?<=[^\d \t]):(?=[-+]?[\d.]*\d$)")


def _class_and_file(text: str) -> tuple[str, str]:
    name, _, path = text.partition("=")
    if not (name and path):
        raise argparse.ArgumentTypeError(
            f"expected a word of the model and a file, such as name=contacts.txt: {text!r}"
        )
    return name, path


def add_token_arguments(parser: argparse.ArgumentParser) -> None:
    add_lexicon_arguments(parser)
    parser.add_argument("--words", metavar="FILE", help="lines of `word id`, for a graph that holds no table of words")


def add_search_arguments(parser: argparse.ArgumentParser, takes_model: bool, lattice_beam: float | None = None) -> None:
    add_device_argument(parser)
    source = parser.add_mutually_exclusive_group()
    usual = "the one in the model's folder language_model" if takes_model else "none"
    source.add_argument(
        "--lm", metavar="FILE", help=f"a language model: ARPA, KenLM's binary, or ours (default: {usual})"
    )
    if takes_model:
        source.add_argument("--no-lm", action="store_true", help="leave out the model's own language model")
    source.add_argument("--graph", metavar="FILE", help="a graph from `fsa compile`, or k2's HLG.pt")
    add_grammar_arguments(parser, source)
    parser.add_argument("--reject", action="store_true", help="give no words for speech that does not fit the grammar")
    parser.add_argument(
        "--reject-above",
        type=float,
        metavar="X",
        help=f"--reject, at this many nats for each token (default: {REJECT})",
    )
    parser.add_argument(
        "--class",
        action="append",
        type=_class_and_file,
        metavar="WORD=FILE",
        help="fill a word of the language model, such as <name>, with a grammar or a list; may be repeated",
    )
    parser.add_argument("--lm-unit", choices=["words", "tokens"], help="what --lm is over (default: by its vocabulary)")
    add_vocabulary_arguments(parser)
    search = parser.add_argument_group("search")
    for option, (meaning, with_lm, with_graph) in _SEARCH_OPTIONS.items():
        default = f"{with_lm:g}" + f", or {with_graph:g} with --graph or --grammar" * (with_graph != with_lm)
        default += f", or {defaults.CLOSED_LM_BEAM:g} for a closed vocabulary" * (option == "beam")
        default += f", or {defaults.GRAMMAR_MIN_ACTIVE} for a grammar" * (option == "min_active")
        default = f"{lattice_beam:g}" if lattice_beam and option == "lattice_beam" else default
        metavar = "N" if isinstance(with_lm, int) else "X"
        search.add_argument(flag(option), type=type(with_lm), metavar=metavar, help=f"{meaning} (default: {default})")
    search.add_argument(
        "--boost", metavar="FILE", help="words or phrases to favour, one to a line, as `phrase [:bonus]`"
    )
    parser.set_defaults(lattice_beam=lattice_beam)


def _read_boosts(path: FilePath, may_be_negative: bool) -> tuple[dict[str, float], dict[str, int]]:
    """Each phrase's bonus, and its line."""
    boosts, lines = {}, {}
    for line, text in numbered_lines(read_text(path)):
        phrase, bonus = text.strip(" \t"), defaults.DEFAULT_BOOST
        if mark := _BONUS.search(phrase):
            with naming(f"{path}: line {line}: the bonus"):
                bonus = checked_bonus(float(phrase[mark.end() :]), "it", may_be_negative)
            phrase = phrase[: mark.start()].rstrip(" \t")
        if phrase:
            boosts[phrase], lines[phrase] = bonus, line
    return boosts, lines


def _own_lm(path: FilePath) -> NgramModel:
    try:
        return load_lm(path)
    except ValueError as error:
        raise ValueError(f"{error}; --no-lm leaves out the model's own language model") from None


class Search:
    """Checks the options and reads their files, before any network is loaded."""

    is_greedy = False  # Known once the decoder is made.

    def __init__(self, args: argparse.Namespace) -> None:
        self._args, self._options = args, {name: getattr(args, name) for name in _SEARCH_OPTIONS}
        self._options = {option: value for option, value in self._options.items() if value is not None}
        for option, value in {**self._options, "reject_above": args.reject_above or 0}.items():
            if option != "word_bonus" and not 0 <= value < math.inf:
                raise ValueError(f"{flag(option)} must be a number from 0 up, not {value}")
        if args.graph or args.grammar:
            self._options["reject"] = args.reject if args.reject_above is None else args.reject_above
        else:
            check_unused(args, "no --grammar", reject=False, reject_above=None)
        if not args.grammar:
            check_unused(args, "no --grammar", rule=None)
        self._check_sources()
        classes = dict(getattr(args, "class") or ())
        if len(classes) < len(getattr(args, "class") or ()):
            raise ValueError("--class names a word twice; put its sentences in one file")
        given = ("lm", "graph", "grammar", "boost", "words", "tokens", "lexicon", "sentencepiece", "model")
        self.files: list[str | None] = [*(getattr(args, option, None) for option in given), *classes.values()]
        is_compiled = bool(args.graph or args.grammar)
        self._boosts, self._boost_lines = _read_boosts(args.boost, not is_compiled) if args.boost else ({}, {})
        self._classes = {name: read_grammar(path) for name, path in classes.items()}
        self._grammar = read_grammar(args.grammar, rule=args.rule) if args.grammar else None
        self._lm = load_lm(args.lm) if args.lm else None

    def _check_sources(self) -> None:
        args, has_model = self._args, getattr(self._args, "model", None) is not None
        if args.graph:
            check_unused(args, "--graph", lexicon=None, sentencepiece=None, silence=None, silence_cost=0)
        elif not has_model and args.tokens is None and args.sentencepiece is None:
            raise ValueError("give the network's --tokens, with an --lm if there is one; or else a --graph")
        elif getattr(args, "words", None):
            raise ValueError("--words names the labels of a --graph; to spell words, give --lexicon")
        if args.lm is None and (args.graph or args.grammar or not has_model):
            self._check_needs_no_lm()

    def _check_needs_no_lm(self) -> None:
        cause = "--graph" if self._args.graph else "--grammar" if self._args.grammar else "no --lm"
        check_unused(self._args, cause, lm_unit=None, **VOCABULARY_DEFAULTS, **{"class": None})

    def decoder(self, device: torch.device, model: AcousticModel | None, needs_lattice: bool) -> Decoder:
        options = self._options if needs_lattice else self._options | {"lattice_beam": 0}
        try:
            return self._maker(model)(**options, boost=self._boosts, device=device)
        except BadPhrase as error:
            raise ValueError(f"{self._args.boost}: line {self._boost_lines[error.args[0]]}: {error}") from None

    def _maker(self, model: AcousticModel | None) -> Callable[..., Decoder]:
        args, lm = self._args, self._lm
        if args.graph and model is None:
            return partial(Decoder, args.graph, words=args.words, tokens=args.tokens, blank=args.blank)
        if args.graph and model is not None:
            graph = load(args.graph)
            with naming(args.graph):
                model.check_graph(graph)
            return partial(Decoder, graph, blank=args.blank)
        lexicon = lexicon_from(args, model.lexicon if model else None)
        if self._grammar is not None:
            return partial(Decoder.from_grammar, self._grammar, lexicon=lexicon)
        path, weights = model.own_language_model() if model and lm is None and not args.no_lm else (None, {})
        if path is not None:
            lm, used = _own_lm(path), {name: self._options.get(name, weight) for name, weight in weights.items()}
            say(" ".join([f"fsa: using the model's own {path.name}", *(f"{flag(k)} {v:g}" for k, v in used.items())]))
        if lm is None:
            self._check_needs_no_lm()
            self.is_greedy = True
            return partial(
                Decoder, compile_hlg(lexicon.tokens, None, lexicon, **vocabulary_options(args, lexicon, False))
            )
        options: dict[str, Any] = {**vocabulary_options(args, lexicon, True), **weights}
        return partial(Decoder.from_lm, lm, lexicon=lexicon, unit=args.lm_unit, classes=self._classes, **options)
