"""`fsa decode`: print the words of each utterance."""

import argparse

from fsa.cli.batch_job import usable_device
from fsa.cli.corpus import Emissions, add_frame_argument
from fsa.cli.decoding import DecodingJob, add_decoding_arguments
from fsa.cli.search_options import add_token_arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("emissions", help="an .npz file with [frame][class] log-probabilities for each utterance id")
    add_frame_argument(parser)
    add_token_arguments(parser)
    add_decoding_arguments(parser, takes_model=False)


def run(args: argparse.Namespace) -> None:
    device = usable_device(args.device)
    DecodingJob(args, Emissions(args.emissions, args.frame_seconds, normalises=True)).run(device)
