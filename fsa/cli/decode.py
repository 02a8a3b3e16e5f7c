"""`fsa decode`: print the words of each utterance."""

import argparse

from fsa.cli.batch_job import add_emissions_arguments, check_frame_seconds, usable_device
from fsa.cli.corpus import Emissions
from fsa.cli.decoding import DecodingJob, add_decoding_arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_emissions_arguments(parser)
    parser.add_argument("--graph", required=True, metavar="FILE", help="a graph from `fsa compile`, or k2's HLG.pt")
    parser.add_argument("--words", metavar="FILE", help="lines of `word id`, for a graph that holds no table of words")
    parser.add_argument("--tokens", metavar="FILE", help="the same for its tokens, which show where words begin")
    add_decoding_arguments(parser)


def run(args: argparse.Namespace) -> None:
    device = usable_device(args.device)
    check_frame_seconds(args.frame_seconds)
    emissions = Emissions(args.emissions)
    job = DecodingJob(args, emissions.names, inputs=[args.emissions, args.graph, args.words, args.tokens])
    job.run(args.graph, emissions.read, args.frame_seconds, device, words=args.words, tokens=args.tokens)
