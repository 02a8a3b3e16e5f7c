"""`fsa draw`: make a picture of a graph."""

import argparse

from fsa.cli.graph_files import add_input_arguments, check_single, checked_output, read_graph
from fsa.io.draw import HIGHLIGHTS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("graph", help="a graph in any format")
    parser.add_argument(
        "-o", "--output", required=True, metavar="FILE", help="the picture to write: .svg, .png or .pdf"
    )
    parser.add_argument("--title", metavar="TEXT", help="a caption")
    parser.add_argument("--highlight", choices=HIGHLIGHTS, help="mark the best path, or each arc's posterior")
    add_input_arguments(parser)


def run(args: argparse.Namespace) -> None:
    output = checked_output(args.output, args.graph, args.isymbols, args.osymbols)
    graph = read_graph(args.graph, args)
    check_single(graph, args.graph)
    graph.draw(output, args.title, args.highlight)
