"""`fsa transcribe`: print the words of audio files, as a Hugging Face CTC model hears them."""

import argparse
import re
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from fsa.cli.acoustic_model import AcousticModel
from fsa.cli.batch_job import usable_device
from fsa.cli.compile import add_blank_argument
from fsa.cli.decoding import DecodingJob, add_decoding_arguments, decoder_maker
from fsa.core.files import naming
from fsa.decoding.decoder import Decoder
from fsa.io.saved import load


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("audio", nargs="+", help="WAV, FLAC, Ogg or MP3 files, at any sample rate")
    parser.add_argument("--model", required=True, help="a CTC model's name on the Hugging Face hub, or its folder")
    add_blank_argument(parser)
    add_decoding_arguments(parser)


def _utterances(paths: Sequence[str]) -> dict[str, str]:
    """Id -> file. An id is the file's name without its extension, or its whole path where those would clash."""
    stems = {path: re.sub(r"\s", "_", Path(path).stem) for path in paths}
    uses = Counter(stems.values())
    return {stem if uses[stem] == 1 else re.sub(r"[\s%]", _quoted, path): path for path, stem in stems.items()}


def _quoted(match: re.Match[str]) -> str:
    return f"%{ord(match[0]):02X}"


def run(args: argparse.Namespace) -> None:
    device, files = usable_device(args.device), _utterances(args.audio)
    job = DecodingJob(args, list(files), args.audio)
    model = AcousticModel(args.model, device, blank=args.blank)
    if args.graph:
        graph = load(args.graph)
        with naming(args.graph):
            model.check_graph(graph)
        make_decoder: Callable[..., Decoder] = partial(Decoder, graph, blank=args.blank)
    else:
        make_decoder = decoder_maker(args, model.lexicon, job.lm)
    job.run(make_decoder, lambda name: model.log_probs(files[name]), model.frame_seconds, device)
