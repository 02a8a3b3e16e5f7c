"""`fsa compile`: build a decoding graph from tokens and a language model."""

import argparse
import sys

from fsa.cli.graph_files import checked_output
from fsa.graphs.hlg import compile_hlg
from fsa.graphs.lexicon import Lexicon, read_tokens
from fsa.io.saved import save


def _name_or_id(text: str) -> int | str:
    return int(text) if text.isdecimal() else text


def add_lexicon_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--tokens", metavar="FILE", help="lines of `token id`, or a Hugging Face vocab.json")
    spelling = parser.add_mutually_exclusive_group()
    spelling.add_argument(
        "--lexicon",
        metavar="FILE",
        help="lines of `word [probability] token token ...` (default: spell words letter by letter)",
    )
    spelling.add_argument("--sentencepiece", metavar="FILE", help="a model that spells words, and can give the tokens")
    parser.add_argument(
        "--blank", type=_name_or_id, metavar="TOKEN", help="a name or id (default: <blk>, <blank> or <pad>, or else 0)"
    )
    parser.add_argument("--silence", type=_name_or_id, metavar="TOKEN", help="a token that may stand between words")
    parser.add_argument(
        "--silence-cost", type=float, default=0.0, metavar="X", help="nats for each silence (default: %(default)s)"
    )


def lexicon_from(args: argparse.Namespace) -> Lexicon:
    """With no --lexicon, it lists no words, and spells any by rule."""
    tokens = None if args.tokens is None else read_tokens(args.tokens)
    options = {"blank": args.blank, "silence": args.silence, "silence_cost": args.silence_cost}
    if args.sentencepiece is not None:
        return Lexicon.from_sentencepiece(args.sentencepiece, tokens, **options)
    if tokens is None:
        raise ValueError("give --tokens, or a model with --sentencepiece")
    if args.lexicon is not None:
        return Lexicon.from_file(args.lexicon, tokens, **options)
    return Lexicon((), tokens, **options)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--tokens", required=True, metavar="FILE", help="lines of `token id`; id 0 is the blank")
    parser.add_argument("--lm", required=True, metavar="FILE", help="an ARPA language model, plain or gzipped")
    parser.add_argument(
        "--lexicon", metavar="FILE", help="lines of `word token token ...` (default: spell words letter by letter)"
    )
    parser.add_argument(
        "--closed-vocabulary",
        action="store_true",
        help="decode only the model's words (so far, the only kind of graph)",
    )
    parser.add_argument("-o", "--output", required=True, metavar="FILE", help="the graph file to write")


def run(args: argparse.Namespace) -> None:
    output = checked_output(args.output, args.tokens, args.lm, args.lexicon)
    graph = compile_hlg(args.tokens, args.lm, args.lexicon, progress=True)
    save(graph, output)
    words = len(graph.aux_labels_sym) - 1
    print(f"wrote {output}: {words:,} words, {graph.shape[0]:,} states, {graph.num_arcs:,} arcs", file=sys.stderr)
