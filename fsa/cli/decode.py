"""`fsa decode`: print the words of each utterance."""

import argparse
from functools import partial

from fsa.cli.batch_job import add_emissions_arguments, check_frame_seconds, usable_device
from fsa.cli.compile import add_lexicon_arguments, lexicon_from
from fsa.cli.corpus import Emissions
from fsa.cli.decoding import DecodingJob, add_decoding_arguments, check_unused, decoder_maker
from fsa.decoding.decoder import Decoder


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_emissions_arguments(parser)
    add_lexicon_arguments(parser)
    parser.add_argument("--words", metavar="FILE", help="lines of `word id`, for a graph that holds no table of words")
    add_decoding_arguments(parser)


def run(args: argparse.Namespace) -> None:
    device = usable_device(args.device)
    check_frame_seconds(args.frame_seconds)
    if args.graph:
        check_unused(args, "--graph", lexicon=None, sentencepiece=None, silence=None, silence_cost=0)
    elif args.tokens is None and args.sentencepiece is None:
        raise ValueError("give the network's --tokens, with an --lm if there is one; or else a --graph")
    elif args.words:
        raise ValueError("--words names the labels of a --graph; to spell words, give --lexicon")
    emissions = Emissions(args.emissions)
    inputs = [args.emissions, args.words, args.tokens, args.lexicon, args.sentencepiece]
    job = DecodingJob(args, emissions.names, inputs)
    if args.graph:
        job.run(
            partial(Decoder, args.graph, words=args.words, tokens=args.tokens, blank=args.blank),
            emissions.read,
            args.frame_seconds,
            device,
        )
    else:
        job.run(decoder_maker(args, lexicon_from(args), job.lm), emissions.read, args.frame_seconds, device)
