"""`fsa lm`: train, convert and score n-gram language models."""

import argparse
import math
import sys
from pathlib import Path

from fsa.cli.compile import add_lexicon_arguments, lexicon_from
from fsa.cli.graph_files import checked_output
from fsa.core.files import naming
from fsa.core.symbols import SymbolTable
from fsa.words.grammar import DISAMBIGUATION_SYMBOL, save_grammar
from fsa.words.lexicon import Lexicon
from fsa.words.ngrams import load_lm, perplexity, prune_lm, save_lm, train_lm
from fsa.words.ngrams.files import FORMATS, format_of

_MODEL = "ARPA, a file from `fsa lm`, or a KenLM binary file"
_TEXT = "a sentence to a line, plain or compressed"


def _add_output_arguments(parser: argparse.ArgumentParser) -> None:
    meaning = "the file to write: ARPA if it ends in .arpa or is compressed (.gz, .bz2, .xz), and else our mapped file"
    parser.add_argument("-o", "--output", required=True, metavar="FILE", help=meaning)
    parser.add_argument("--to", choices=FORMATS, help="the format to write, whatever the name")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    commands = parser.add_subparsers(dest="action", required=True)
    train, convert, score = (
        commands.add_parser(name, help=action.__doc__, description=action.__doc__, allow_abbrev=False)
        for name, action in _ACTIONS.items()
    )
    train.add_argument("text", help=_TEXT)
    train.add_argument("--order", type=int, required=True, metavar="N", help="the length of the longest n-grams")
    train.add_argument(
        "--prune",
        type=int,
        nargs="+",
        default=[],
        metavar="COUNT",
        help="for each order, drop the n-grams that occur this often or less; the last count serves for the rest",
    )
    _add_output_arguments(train)
    add_lexicon_arguments(train)

    convert.add_argument("lm", help=_MODEL)
    _add_output_arguments(convert)
    convert.add_argument("--max-order", type=int, metavar="N", help="drop longer n-grams")
    convert.add_argument(
        "--prune", type=float, default=0.0, metavar="X", help="prune by relative entropy, at a threshold such as 1e-7"
    )
    convert.add_argument("--words", metavar="FILE", help="lines of `word id`: write G.fst.txt, or G.fst, over these")
    convert.add_argument(
        "--disambig-symbol", metavar="WORD", help=f"the label of G's back-off arcs (default: {DISAMBIGUATION_SYMBOL})"
    )

    score.add_argument("lm", help=_MODEL)
    score.add_argument("text", help=_TEXT)
    add_lexicon_arguments(score)


def _lexicon(args: argparse.Namespace) -> Lexicon | None:
    is_over_tokens = any(getattr(args, name) is not None for name in ("tokens", "lexicon", "sentencepiece", "blank"))
    return lexicon_from(args) if is_over_tokens else None


def _report(output: Path, kind: str, counts: list[int]) -> None:
    sizes = ", ".join(f"{count:,} {length}-grams" for length, count in enumerate(counts, 1))
    print(f"wrote {output} ({kind}): {sizes}", file=sys.stderr)


def _train(args: argparse.Namespace) -> None:
    """estimate a modified Kneser-Ney model over words, or with --tokens or --sentencepiece over tokens"""
    output = checked_output(args.output, args.text, args.tokens, args.lexicon, args.sentencepiece)
    chosen = format_of(output, args.to)
    lm = train_lm(args.text, args.order, prune=args.prune, lexicon=_lexicon(args), progress=True)
    save_lm(lm, output, format=chosen, progress=True)
    _report(output, chosen, lm.counts)


def _convert(args: argparse.Namespace) -> None:
    """write a model as our mapped file, as ARPA or as an automaton, and prune it"""
    output = checked_output(args.output, args.lm, args.words)
    if not 0 <= args.prune < math.inf or (args.max_order is not None and args.max_order < 1):
        raise ValueError("--prune must be a number from 0 up, and --max-order 1 or more")
    if args.words is None and args.disambig_symbol is not None:
        raise ValueError("--disambig-symbol is for an automaton, which needs --words")
    if args.words is not None and args.to is not None:
        raise ValueError(f"--words writes an automaton, so it cannot go with --to {args.to}")
    words = None if args.words is None else SymbolTable.from_file(args.words)
    chosen = format_of(output, args.to) if words is None else "OpenFst"
    lm = load_lm(args.lm, progress=True)
    with naming(args.lm):
        lm = prune_lm(lm, args.prune, max_order=args.max_order if words is None else None, progress=True)
    if words is None:
        save_lm(lm, output, format=chosen, progress=True)
    else:
        with naming(args.words):
            symbol = DISAMBIGUATION_SYMBOL if args.disambig_symbol is None else args.disambig_symbol
            save_grammar(lm, output, words, disambig_symbol=symbol, max_order=args.max_order, progress=True)
    _report(output, chosen, lm.counts[: args.max_order])


def _score(args: argparse.Namespace) -> None:
    """print a text's perplexity; for a model over tokens, spell the text with --tokens or --sentencepiece"""
    lexicon = _lexicon(args)
    found = perplexity(load_lm(args.lm, progress=True), args.text, lexicon=lexicon, progress=True)
    units = "words" if lexicon is None else "tokens"
    print(f"perplexity {found.overall:.2f}")
    print(f"perplexity without unknown {units} {found.known:.2f}")
    print(f"log-probability {found.log_prob:.2f} (natural log)")
    print(f"{found.sentences} sentences, {found.words} {units}, {found.unknown_words} unknown")


_ACTIONS = {"train": _train, "convert": _convert, "score": _score}


def run(args: argparse.Namespace) -> None:
    _ACTIONS[args.action](args)
