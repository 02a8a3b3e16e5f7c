"""`fsa decode`: print the words of each utterance."""

import argparse

from fsa.cli.batch_job import add_emissions_arguments, check_frame_seconds, usable_device
from fsa.cli.corpus import Emissions
from fsa.cli.decoding import DecodingJob, add_decoding_arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_emissions_arguments(parser)
    parser.add_argument("--graph", required=True, metavar="FILE", help="a graph from `fsa compile`")
    add_decoding_arguments(parser)


def run(args: argparse.Namespace) -> None:
    device = usable_device(args.device)
    check_frame_seconds(args.frame_seconds)
    emissions = Emissions(args.emissions)
    job = DecodingJob(args, emissions.names, inputs=[args.emissions, args.graph])
    job.run(args.graph, emissions.read, args.frame_seconds, device)
