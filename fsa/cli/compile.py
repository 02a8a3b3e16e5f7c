"""`fsa compile`: build a decoding graph from tokens and a language model."""

import argparse
import sys

from fsa.cli.graph_files import checked_output
from fsa.graphs.hlg import compile_hlg
from fsa.io.saved import save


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
