"""`fsa decode`: print the words of each utterance."""

import argparse
import math

from fsa.cli.batch_job import usable_device
from fsa.cli.corpus import Emissions
from fsa.cli.decoding import DecodingJob, add_decoding_arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("emissions", help="an .npz file with [frame][class] log-probabilities for each utterance id")
    parser.add_argument("--graph", required=True, metavar="FILE", help="a graph from `fsa compile`")
    parser.add_argument(
        "--frame-seconds", type=float, default=0.02, metavar="X", help="the time between frames (default: %(default)s)"
    )
    add_decoding_arguments(parser)


def run(args: argparse.Namespace) -> None:
    device = usable_device(args.device)
    if not 0 < args.frame_seconds < math.inf:
        raise ValueError(f"--frame-seconds must be a positive number, not {args.frame_seconds}")
    emissions = Emissions(args.emissions)
    job = DecodingJob(args, emissions.names, inputs=[args.emissions, args.graph])
    job.run(args.graph, emissions.read, args.frame_seconds, device)
