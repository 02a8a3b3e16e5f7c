"""`fsa align`: find when each word of a transcript was said."""

import argparse
import os
import sys
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from torch import Tensor

from fsa.cli.batch_job import BatchJob, add_emissions_arguments, check_frame_seconds, usable_device
from fsa.cli.compile import add_lexicon_arguments, lexicon_from
from fsa.cli.corpus import Emissions, file_name, read_transcripts
from fsa.cli.graph_files import checked_output
from fsa.cli.timed_text import ctm_lines, json_line, srt_text, textgrid_text
from fsa.core.files import atomic_write
from fsa.decoding.align import Alignment, align
from fsa.decoding.spans import Span
from fsa.words.scripts import joined

_SUFFIXES = {"ctm": ".ctm", "srt": ".srt", "textgrid": ".TextGrid", "jsonl": ".jsonl"}
_ONE_TO_A_FILE = ("srt", "textgrid")
_LONGEST_FILE_NAME = 255  # In bytes, on most file systems.


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_emissions_arguments(parser)
    parser.add_argument("--text", required=True, metavar="FILE", help="lines of `id word word ...`")
    add_lexicon_arguments(parser)
    parser.add_argument("--format", choices=_SUFFIXES, help="default: by the suffix of --output, or else ctm")
    parser.add_argument(
        "-o", "--output", metavar="PATH", help="a file, or a folder for a file per utterance (default: standard output)"
    )
    parser.add_argument("--exact", action="store_true", help="prove each path the best, however long the utterance")
    parser.add_argument("--device", default="cpu", help="cpu, cuda or cuda:N (default: %(default)s)")


def run(args: argparse.Namespace) -> None:
    device = usable_device(args.device)
    check_frame_seconds(args.frame_seconds)
    lexicon, transcripts, emissions = lexicon_from(args), read_transcripts(args.text), Emissions(args.emissions)
    output = _Output(args, len(emissions.names))

    def read(name: str) -> Tensor:
        if name not in transcripts:
            raise ValueError(f"{args.text} has no transcript for {name}")
        output.check(name)
        return emissions.read(name)

    def work(batch: dict[str, Tensor]) -> list[str]:
        spoken = [transcripts[name] for name in batch]
        results = align([frames.to(device) for frames in batch.values()], None, spoken, lexicon, exact=args.exact)
        texts = []
        for name, result in zip(batch, results):
            if result.error:
                raise ValueError(f"{name}: {result.error}")
            texts.append(_formatted(output.format, name, result, result.words, args.frame_seconds))
        return texts

    job = BatchJob(emissions.names, device)
    results = job.results(read, work, "aligning")
    if job.leads:
        output.write(results)
    else:
        list(results)
    job.finish()


def _formatted(form: str, name: str, result: Alignment, words: list[Span], frame_seconds: float) -> str:
    if form == "ctm":
        return "".join(line + "\n" for line in ctm_lines(name, words, frame_seconds))
    if form == "srt":
        return srt_text(words, frame_seconds)
    if form == "textgrid":
        return textgrid_text(words, result.tokens, len(result.labels), frame_seconds)
    text, score = joined([word.text for word in words]), round(result.score, 4)
    return json_line(name, words, result.tokens, frame_seconds, text=text, score=score) + "\n"


class _Output:
    """Where results go: to standard output, to one file, or to a folder with a file for each utterance."""

    def __init__(self, args: argparse.Namespace, num_utterances: int) -> None:
        self._path = None if args.output is None else Path(args.output)
        self._inputs = args.emissions, args.text, args.tokens, args.lexicon, args.sentencepiece
        suffix = self._path.suffix[1:].lower() if self._path else ""
        self.format: str = args.format or (suffix if suffix in _SUFFIXES else "ctm")
        needs_folder = self.format in _ONE_TO_A_FILE and num_utterances > 1
        self._is_folder = self._path is not None and (
            self._path.is_dir() or args.output.endswith(("/", os.sep)) or (needs_folder and suffix not in _SUFFIXES)
        )
        if needs_folder and not self._is_folder:
            raise ValueError(f"{self.format} holds one utterance, and there are {num_utterances}; give -o a folder")
        if self._path and self._is_folder:
            self._path.mkdir(parents=True, exist_ok=True)
        elif self._path:
            checked_output(self._path, *self._inputs)

    def _file_for(self, folder: Path, name: str) -> Path:
        base = file_name(name) + _SUFFIXES[self.format]
        if len(os.fsencode(base)) > _LONGEST_FILE_NAME:
            raise ValueError(f"the id {name} is too long for the name of a file")
        return checked_output(folder / base, *self._inputs)

    def check(self, name: str) -> None:
        """Refuse an utterance that could not be written."""
        if self._path and self._is_folder:
            self._file_for(self._path, name)

    def write(self, texts: Iterator[tuple[str, str]]) -> None:
        if self._path is None:
            sys.stdout.writelines(text for _, text in texts)
        elif self._is_folder:
            for name, text in texts:
                with atomic_write(self._file_for(self._path, name)) as file:
                    file.write(text.encode())
        elif (first := next(texts, None)) is not None:  # If all fail, an older file stays.
            with atomic_write(self._path) as file:
                file.writelines(text.encode() for _, text in chain([first], texts))
