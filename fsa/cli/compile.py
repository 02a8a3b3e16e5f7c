"""`fsa compile`: build a decoding graph from tokens and a language model or a grammar."""

import argparse
import sys
from typing import Any

from fsa.cli.graph_files import checked_output
from fsa.decoding.grammar_graph import compile_grammar
from fsa.decoding.graph import DecodingGraph
from fsa.decoding.hlg import compile_hlg
from fsa.io.saved import save
from fsa.words.lexicon import Lexicon
from fsa.words.vocabulary import UNKNOWN_COST, UNKNOWN_TOKEN_COST
from fsa.words.word_grammars import read_grammar

VOCABULARY_DEFAULTS = {
    "closed_vocabulary": False,
    "unknown_cost": UNKNOWN_COST,
    "unknown_token_cost": UNKNOWN_TOKEN_COST,
}


def _name_or_id(text: str) -> int | str:
    return int(text) if text.isdecimal() else text


def flag(option: str) -> str:
    return "--" + option.replace("_", "-")


def check_unused(args: argparse.Namespace, cause: str, **untouched: object) -> None:
    """Refuse options that would be ignored. `untouched` has the default of each."""
    for option, default in untouched.items():
        if getattr(args, option, default) != default:
            raise ValueError(f"{flag(option)} has no effect with {cause}")


def add_grammar_arguments(parser: argparse.ArgumentParser, sources: Any) -> None:
    sources.add_argument("--grammar", metavar="FILE", help="all that may be said: JSGF, sentences, or a word acceptor")
    parser.add_argument("--rule", metavar="NAME", help="the rule of a JSGF --grammar (default: all public ones)")


def add_blank_argument(parser: argparse.ArgumentParser) -> None:
    meaning = "a name or id (default: by the tokens' names and the network's output)"
    parser.add_argument("--blank", type=_name_or_id, metavar="TOKEN", help=meaning)


def add_lexicon_arguments(parser: argparse.ArgumentParser, has_tokens: bool = False) -> None:
    """A command that always takes a model `has_tokens` already."""
    if not has_tokens:
        parser.add_argument("--tokens", metavar="FILE", help="lines of `token [id]`, a vocab.json or a tokenizer.json")
    spelling = parser.add_mutually_exclusive_group()
    spelling.add_argument(
        "--lexicon",
        metavar="FILE",
        help="lines of `word [probability] token token ...` (default: spell words letter by letter)",
    )
    if has_tokens:
        parser.set_defaults(tokens=None, sentencepiece=None)
    else:
        spelling.add_argument(
            "--sentencepiece", metavar="FILE", help="a model that spells words, and can give the tokens"
        )
    add_blank_argument(parser)
    parser.add_argument("--silence", type=_name_or_id, metavar="TOKEN", help="a token that may stand between words")
    parser.add_argument(
        "--silence-cost", type=float, default=0.0, metavar="X", help="nats for each silence (default: %(default)s)"
    )


def lexicon_from(args: argparse.Namespace, models_own: Lexicon | None = None) -> Lexicon:
    """With no --lexicon, it lists no words, and spells any by rule."""
    tokens, options = args.tokens, {"blank": args.blank, "silence": args.silence, "silence_cost": args.silence_cost}
    if models_own is not None:
        check_unused(args, "--model", tokens=None, sentencepiece=None)
        if args.lexicon is None and args.silence is None:
            return models_own
        tokens, options["blank"] = models_own.tokens, models_own.blank
    if args.sentencepiece is not None:
        return Lexicon.from_sentencepiece(args.sentencepiece, tokens, **options)
    if tokens is None:
        raise ValueError("give --tokens, or a model with --sentencepiece")
    if args.lexicon is not None:
        return Lexicon.from_file(args.lexicon, tokens, **options)
    return Lexicon((), tokens, **options)


def add_vocabulary_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--closed-vocabulary", action="store_true", help="decode only the model's words")
    for option, default, what in (
        ("--unknown-cost", UNKNOWN_COST, "a word that the model lacks"),
        ("--unknown-token-cost", UNKNOWN_TOKEN_COST, "each token of such a word"),
    ):
        parser.add_argument(
            option, type=float, default=default, metavar="X", help=f"nats for {what} (default: {default})"
        )


def vocabulary_options(args: argparse.Namespace, lexicon: Lexicon, has_lm: bool) -> dict[str, Any]:
    """Those that `compile_hlg` and `Decoder.from_lm` share."""
    if args.closed_vocabulary and not has_lm and lexicon._writes_words:
        raise ValueError("--closed-vocabulary keeps to the words of a language model, so it needs --lm")
    return {
        "open_vocabulary": not args.closed_vocabulary and lexicon._writes_words,
        "unknown_cost": args.unknown_cost,
        "unknown_token_cost": args.unknown_token_cost,
    }


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_lexicon_arguments(parser)
    sources = parser.add_mutually_exclusive_group()
    sources.add_argument(
        "--lm",
        metavar="FILE",
        help="a language model: ARPA, a KenLM trie, or ours (default: none, for greedy decoding)",
    )
    add_grammar_arguments(parser, sources)
    add_vocabulary_arguments(parser)
    parser.add_argument("-o", "--output", required=True, metavar="FILE", help="the graph file to write")


def run(args: argparse.Namespace) -> None:
    output = checked_output(args.output, args.tokens, args.lm, args.grammar, args.lexicon, args.sentencepiece)
    lexicon = lexicon_from(args)
    if args.grammar:
        check_unused(args, "--grammar", **VOCABULARY_DEFAULTS)
        graph = compile_grammar(read_grammar(args.grammar, rule=args.rule), lexicon=lexicon)
    else:
        check_unused(args, "no --grammar", rule=None)
        graph = compile_hlg(
            lexicon.tokens, args.lm, lexicon, **vocabulary_options(args, lexicon, bool(args.lm)), progress=True
        )
    save(graph, output)
    vocabulary = DecodingGraph.from_fsa(graph).vocabulary
    words = f"{len(vocabulary.known_words()):,} words{' and an open vocabulary' * vocabulary.is_open}"
    print(f"wrote {output}: {words}, {graph.shape[0]:,} states, {graph.num_arcs:,} arcs", file=sys.stderr)
