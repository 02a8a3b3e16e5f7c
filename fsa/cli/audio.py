"""Audio files as a corpus, read a block at a time."""

import argparse
import os
import re
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from fsa.cli.acoustic_model import AcousticModel
from fsa.cli.compile import check_unused
from fsa.cli.corpus import Emissions, add_frame_argument
from fsa.cli.journal import file_stamp
from fsa.core.files import FilePath

_BLOCK_SAMPLES = 1 << 18
_MOST_HELD_CELLS = 1 << 24


def add_model_arguments(parser: argparse.ArgumentParser, is_required: bool) -> None:
    parser.add_argument(
        "--model", required=is_required, help="a CTC model's name on the Hugging Face hub, or its folder"
    )
    parser.add_argument("--language", metavar="CODE", help="for a model with an adapter for each language, such as MMS")


def _mixed(channels: np.ndarray) -> tuple[np.ndarray, bool]:
    """The mean of [sample][channel], and whether those opposed to the loudest were inverted, lest they cancel it."""
    mean, energies = channels.mean(1), (channels**2).sum(0)
    if not 2 * len(energies) * (mean**2).sum() < energies.mean():  # Unrelated channels would keep twice as much.
        return mean, False
    is_opposed = channels[:, 0 if energies[0] > energies.max() / 2 else energies.argmax()] @ channels < 0
    return (channels * (1 - 2 * is_opposed).astype(channels.dtype)).mean(1), True


def sample_blocks(path: FilePath, rate: int) -> Iterator[np.ndarray]:
    """The mean of a file's channels, at this sample rate."""
    import soundfile
    import soxr

    try:
        with open(path, "rb") as file, soundfile.SoundFile(file) as sound:
            resampler = soxr.ResampleStream(sound.samplerate, rate, 1, dtype="float32")
            is_last = has_warned = False
            while not is_last:
                channels = sound.read(_BLOCK_SAMPLES, dtype="float32", always_2d=True)
                if not np.isfinite(channels).all():
                    raise ValueError(f"{path}: the audio holds NaN or infinite samples")
                is_last, (samples, cancels) = len(channels) == 0, _mixed(channels)
                if cancels and not has_warned:
                    message = f"{path}: its channels are out of phase and would cancel, so one is inverted"
                    warnings.warn(message, stacklevel=1)
                    has_warned = True
                yield samples if sound.samplerate == rate else resampler.resample_chunk(samples, last=is_last)
    except soundfile.LibsndfileError as error:
        raise ValueError(f"{path}: this cannot be read as audio: {error.error_string}") from None


def _quoted(match: re.Match[str]) -> str:
    return f"%{ord(match[0]):02X}"


class Recordings:
    """An id is a file's name without its extension, or its whole path where those would clash."""

    def __init__(self, paths: Sequence[str], args: argparse.Namespace, device: torch.device) -> None:
        stems = {path: re.sub(r"\s", "_", Path(path).stem) for path in paths}
        uses = Counter(stems.values())
        self.paths = {
            stem if uses[stem] == 1 else re.sub(r"[\s%]", _quoted, path): path for path, stem in stems.items()
        }
        self.names, self.files = list(self.paths), list(paths)
        self.companions: dict[str, Path] = {}  # A further file on which an utterance's result depends.
        self._args, self._device = args, device

    @cached_property
    def model(self) -> AcousticModel:
        return AcousticModel(self._args.model, self._device, self._args.blank, self._args.language)

    @property
    def frame_seconds(self) -> float:
        return self.model.frame_seconds

    def read(self, name: str) -> Tensor:
        return self.model.log_probs(sample_blocks(self.paths[name], self.model.rate))

    def pieces_if_large(self, name: str) -> Iterator[Tensor] | None:
        """What `read` gives, a piece at a time, if it is too much to hold: an hour of 5,000 classes is 3.6 GB."""
        import soundfile

        path, model = self.paths[name], self.model
        try:
            seconds = soundfile.info(os.fsencode(path)).duration if os.path.isfile(path) else 0
        except soundfile.LibsndfileError:  # `read` will report it.
            return None
        is_large = seconds / model.frame_seconds * len(model.tokens) > _MOST_HELD_CELLS
        return model.pieces(sample_blocks(path, model.rate)) if is_large else None

    def stamp(self, name: str) -> str:
        return " ".join(map(file_stamp, filter(None, [self.paths[name], self.companions.get(name)])))


def add_corpus_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "inputs", nargs="+", metavar="FILE", help="an .npz file of emissions; or with --model, audio files"
    )
    add_model_arguments(parser, is_required=False)
    add_frame_argument(parser)


def corpus_from(args: argparse.Namespace, device: torch.device, normalises: bool) -> Emissions | Recordings:
    if args.model is not None:
        check_unused(args, "--model", frame_seconds=None)
        return Recordings(args.inputs, args, device)
    check_unused(args, "no --model", language=None)
    if len(args.inputs) > 1 or Path(args.inputs[0]).suffix.lower() in (".wav", ".flac", ".ogg", ".mp3", ".opus"):
        raise ValueError("give one .npz file of emissions, or else the --model that is to hear the audio")
    return Emissions(args.inputs[0], args.frame_seconds, normalises)
