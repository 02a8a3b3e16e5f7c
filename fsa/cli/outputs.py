"""Running a command over a corpus, and writing its results as they come."""

import argparse
import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, closing
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import torch
from torch import Tensor

from fsa.cli.batch_job import BatchJob
from fsa.cli.corpus import Corpus, EmissionsWriter, file_name
from fsa.cli.graph_files import checked_output
from fsa.cli.journal import Journal, Record, settings_of
from fsa.core.files import FilePath, atomic_write, is_stream
from fsa.core.progress import say

SUFFIXES = {"text": ".txt", "jsonl": ".jsonl", "ctm": ".ctm", "srt": ".srt", "vtt": ".vtt", "textgrid": ".TextGrid"}
ONE_TO_A_FILE = ("srt", "vtt", "textgrid")
_LONGEST_FILE_NAME = 255  # In bytes, on most file systems.
_LONGEST_STEM = _LONGEST_FILE_NAME - len(".partial")


class Result(NamedTuple):
    """What a command makes of one utterance."""

    text: str
    facts: Any = None  # For the summary at the end. JSON must be able to hold them.
    files: tuple[tuple[Path, bytes], ...] = ()  # Written beside the output.


def add_output_arguments(group: Any, formats: Iterable[str], default: str) -> None:
    meaning = f"(default: {default}, or by a suffix of --output such as .srt)"
    group.add_argument("--format", choices=list(formats), type=str.lower, help=meaning)
    group.add_argument(
        "-o", "--output", metavar="PATH", help="a file, or a folder for a file per utterance (default: standard output)"
    )
    group.add_argument("--resume", action="store_true", help="go on from where a run with the same --output stopped")


def output_format(args: argparse.Namespace, by_suffix: Sequence[str], default: str) -> str:
    suffix = Path(args.output or "").suffix[1:].lower()
    return args.format or (suffix if suffix in by_suffix else default)


class Output:
    """Where results go: to a stream, to one file, or to a folder with a file for each utterance.

    It is made before the slow work, so that a slip in the options is reported at once.
    """

    def __init__(self, args: argparse.Namespace, form: str, corpus: Corpus, inputs: Sequence[FilePath | None]) -> None:
        self.format, self._args, self._corpus, self._option_files = form, args, corpus, inputs
        self._inputs, self._path = [*corpus.files, *inputs], None if args.output is None else Path(args.output)
        path, needs_folder = self._path, form in ONE_TO_A_FILE and len(corpus.names) > 1
        self._is_folder = path is not None and (
            path.is_dir()
            or args.output.endswith(("/", os.sep))
            or (needs_folder and path.suffix[1:].lower() not in SUFFIXES and not path.exists())
        )
        if needs_folder and not self._is_folder:
            raise ValueError(f"{form} holds one utterance, and there are {len(corpus.names)}; give -o a folder")
        self._journal_path: Path | None = None
        if path and self._is_folder:
            path.mkdir(parents=True, exist_ok=True)
            self._journal_path = path / f"{form}.partial"
        elif path and not is_stream(checked_output(path, *self._inputs)):
            self._journal_path = path.with_name(os.fsdecode(os.fsencode(path.name)[:_LONGEST_STEM]) + ".partial")
        if args.resume and self._journal_path is None:
            raise ValueError("--resume needs -o with a file or a folder")
        self._emissions: EmissionsWriter | None = None
        if saved := getattr(args, "save_emissions", None):
            if path and path.resolve() == Path(saved).resolve():
                raise ValueError("--save-emissions and --output must be different files")
            self._emissions = EmissionsWriter(checked_output(saved, *self._inputs))

    def _file_for(self, name: str) -> Path:
        assert self._path is not None
        path = file_in(self._path, name, SUFFIXES[self.format])
        if path.exists() and (path.is_dir() or _identity(path) in self._input_identities):
            checked_output(path, *self._inputs)  # It says what is wrong, but looks at every input.
        return path

    @cached_property
    def _input_identities(self) -> set[tuple[int, int]]:
        return {_identity(given) for given in self._inputs if given and os.path.exists(given)}

    def run(
        self,
        work: Callable[[dict[str, Tensor]], Sequence[Result]],
        stage: str,
        device: torch.device,
        begin: Callable[[str], Result | None],
    ) -> tuple[dict[str, Any], BatchJob]:
        """Write what `work` makes of each batch. Gives each utterance's facts, and the job, which is yet to `finish`.

        `begin` is called before an utterance is read. It may refuse it, or give its result at once.
        """

        def read(name: str) -> Tensor | tuple[Result, Tensor | None]:
            if self._is_folder:
                self._file_for(name)
            return self._corpus.read(name) if (result := begin(name)) is None else (result, None)

        def work_and_keep(batch: dict[str, Tensor]) -> list[tuple[Result, Tensor | None]]:
            return [
                (result, frames if self._emissions else None) for result, frames in zip(work(batch), batch.values())
            ]

        job = BatchJob(device)
        if not job.leads:
            deque(job.results((), read, work_and_keep, stage), maxlen=0)
            return {}, job
        with ExitStack() as stack:
            sink = stack.enter_context(closing(self._sink(stack)))
            facts = sink.earlier_facts(self._is_whole)
            names = [name for name in self._corpus.names if name not in facts]
            for name, outcome in job.results(names, read, work_and_keep, stage, len(facts)):
                if outcome is not None:
                    self._write_files(name, *outcome)
                    facts[name] = outcome[0].facts
                sink.add(name, None if outcome is None else {"text": outcome[0].text, "facts": outcome[0].facts})
            done = [name for name in self._corpus.names if name in facts]
            if done or not self._corpus.names:  # If all fail, an older file stays.
                self._finish(sink, done)
        return {name: facts[name] for name in done}, job

    def _sink(self, stack: ExitStack) -> "_Stream | _Journaled":
        if self._journal_path:
            journal = Journal(self._journal_path, settings_of(self._args, self._option_files), self._args.resume)
            return _Journaled(journal, self._corpus)
        if self._emissions:
            stack.callback(self._emissions.discard)  # No later run could use them.
        return _Stream(self._corpus.names, stack.enter_context(atomic_write(self._path)) if self._path else None)

    def _is_whole(self, name: str) -> bool:
        """Whether the files that an earlier run wrote for an utterance are still there."""
        has_file = not self._is_folder or self._file_for(name).exists()
        return has_file and (self._emissions is None or name in self._emissions)

    def _write_files(self, name: str, result: Result, frames: Tensor | None) -> None:
        own = [(self._file_for(name), _encoded(result.text))] if self._is_folder else []
        for path, contents in (*result.files, *own):
            with atomic_write(path) as file:
                file.write(contents)
        if self._emissions and frames is not None:
            self._emissions.add(name, frames)

    def _finish(self, sink: "_Stream | _Journaled", names: list[str]) -> None:
        if self._emissions:
            self._emissions.write(names, self._corpus.frame_seconds)
        if isinstance(sink, _Journaled):
            sink.finish(names, None if self._is_folder else self._path)
        if self._emissions:
            self._emissions.discard()


def _identity(path: FilePath) -> tuple[int, int]:
    status = os.stat(path)
    return status.st_dev, status.st_ino


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogateescape")  # An id may be a file's name in any bytes.


def file_in(folder: FilePath, utterance: str, suffix: str) -> Path:
    base = file_name(utterance) + suffix
    if len(os.fsencode(base)) > _LONGEST_FILE_NAME:
        raise ValueError(f"the id {utterance} is too long for the name of a file")
    return Path(folder, base)


class _Stream:
    """Passes results on in the corpus's order, to a file or else to standard output."""

    def __init__(self, names: Sequence[str], file: BinaryIO | None) -> None:
        self._due, self._file = deque(names), file
        self._early: dict[str, str] = {}

    def earlier_facts(self, is_whole: Callable[[str], bool]) -> dict[str, Any]:
        return {}

    def add(self, name: str, record: Record | None) -> None:
        self._early[name] = "" if record is None else record["text"]
        while self._due and self._due[0] in self._early:
            text = self._early.pop(self._due.popleft())
            if self._file:
                self._file.write(_encoded(text))
            else:
                sys.stdout.write(text)
        (self._file or sys.stdout).flush()

    def close(self) -> None:
        pass


class _Journaled:
    """Keeps results in a journal until all are there, so that the output is whole or is not touched."""

    def __init__(self, journal: Journal, corpus: Corpus) -> None:
        self._journal, self._corpus, self._is_finished = journal, corpus, False

    def earlier_facts(self, is_whole: Callable[[str], bool]) -> dict[str, Any]:
        journal, corpus = self._journal, self._corpus
        journal.keep({name: corpus.stamp(name) for name in corpus.names if name in journal and is_whole(name)})
        return {name: journal[name].get("facts") for name in corpus.names if name in journal}

    def add(self, name: str, record: Record | None) -> None:
        if record is not None:
            self._journal.add(name, self._corpus.stamp(name), record)

    def finish(self, names: list[str], path: Path | None) -> None:
        if path:
            with atomic_write(path) as file:
                file.writelines(_encoded(self._journal[name]["text"]) for name in names)
                file.flush()
                os.fsync(file.fileno())  # The journal is about to be deleted.
        self._is_finished = True

    def close(self) -> None:
        journal = self._journal
        journal.close(self._is_finished)
        if len(journal) and not self._is_finished:
            count = f"{len(journal):,} of {len(self._corpus.names):,}"
            say(f"fsa: {count} results are kept in {journal.path}; to go on, run the command again with --resume")
