"""`fsa transcribe`: print the words of audio files, as a Hugging Face CTC model hears them."""

import argparse
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from fsa.cli.acoustic_model import AcousticModel
from fsa.cli.batch_job import usable_device
from fsa.cli.decoding import DecodingJob, add_decoding_arguments
from fsa.core.files import naming
from fsa.decoding.hlg import compile_hlg
from fsa.io.saved import load
from fsa.words.ngrams import read_arpa


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("audio", nargs="+", help="WAV, FLAC, Ogg or MP3 files, at any sample rate")
    parser.add_argument("--model", required=True, help="a CTC model's name on the Hugging Face hub, or its folder")
    words = parser.add_mutually_exclusive_group()
    words.add_argument("--lm", metavar="FILE", help="an ARPA language model (default: none)")
    words.add_argument("--graph", metavar="FILE", help="a graph from `fsa compile` for this model's tokens")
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
    job = DecodingJob(args, list(files), inputs=[*args.audio, args.lm, args.graph])
    lm = read_arpa(args.lm) if args.lm else None
    model = AcousticModel(args.model, device)
    if args.graph:
        graph = load(args.graph)
        with naming(args.graph):
            model.check_graph(graph)
    else:
        lexicon = model.lexicon(lm.vocabulary) if lm else None
        graph = compile_hlg(model.tokens, lm, lexicon, open_vocabulary=True, blank=model.blank, progress=True)
    job.run(graph, lambda name: model.log_probs(files[name]), model.frame_seconds, device)
