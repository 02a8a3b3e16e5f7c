"""`fsa transcribe`: print the words of audio files, as a Hugging Face CTC model hears them."""

import argparse
import json

from fsa.cli.audio import Recordings, add_model_arguments
from fsa.cli.batch_job import usable_device
from fsa.cli.compile import add_lexicon_arguments
from fsa.cli.decoding import DecodingJob, add_decoding_arguments
from fsa.cli.graph_files import checked_output
from fsa.core.files import atomic_write


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("audio", nargs="+", help="WAV, FLAC, Ogg or MP3 files, at any sample rate")
    add_model_arguments(parser, is_required=True)
    add_lexicon_arguments(parser, has_tokens=True)
    output = add_decoding_arguments(parser, takes_model=True)
    output.add_argument("--save-emissions", metavar="FILE", help="write the network's output as .npz, for `fsa decode`")
    output.add_argument("--save-tokens", metavar="FILE", help="write the network's tokens as JSON, for its --tokens")


def run(args: argparse.Namespace) -> None:
    device = usable_device(args.device)
    recordings = Recordings(args.audio, args, device)
    job = DecodingJob(args, recordings)
    if args.save_tokens:
        with atomic_write(checked_output(args.save_tokens, *args.audio, *job.search.files)) as file:
            file.write(json.dumps(recordings.model.tokens._sym2id, ensure_ascii=False).encode())
    job.run(device)
