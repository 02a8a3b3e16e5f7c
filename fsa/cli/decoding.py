"""What `fsa decode` and `fsa transcribe` share: their options, and everything after the network."""

import argparse
import math
import sys
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fsa.cli.batch_job import BatchJob
from fsa.cli.corpus import file_name, read_transcripts
from fsa.cli.graph_files import checked_output
from fsa.cli.timed_text import ctm_lines, json_line
from fsa.core.files import FilePath, atomic_write, naming, numbered_fields, read_text
from fsa.core.fsa import Fsa
from fsa.decoding import decoder as defaults
from fsa.decoding.boost import BadPhrase
from fsa.decoding.errors import WordErrors
from fsa.decoding.result import Decoding, Hypothesis
from fsa.decoding.slf import slf_text
from fsa.decoding.word_lattice import WordLattice
from fsa.io.openfst import write_openfst
from fsa.words.lexicon import checked_cost
from fsa.words.ngrams import read_arpa

_LATTICE_SUFFIXES = {"openfst": ".fst", "slf": ".slf"}


def _number(kind: Callable[[str], Any], default: Any, meaning: str) -> dict[str, Any]:
    return {
        "type": kind,
        "default": default,
        "metavar": "N" if kind is int else "X",
        "help": f"{meaning} (default: {default})",
    }


def add_decoding_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", default="cpu", help="cpu, cuda or cuda:N (default: %(default)s)")
    search = parser.add_argument_group("search")
    search.add_argument("--lm-scale", **_number(float, defaults.LM_SCALE, "the graph's weight"))
    search.add_argument("--word-bonus", **_number(float, defaults.WORD_BONUS, "added for each word"))
    search.add_argument("--beam", **_number(float, defaults.BEAM, "the search's beam"))
    search.add_argument("--lattice-beam", **_number(float, defaults.LATTICE_BEAM, "the beam of the alternatives kept"))
    search.add_argument("--max-active", **_number(int, defaults.MAX_ACTIVE, "the most states kept at a frame"))
    search.add_argument(
        "--boost", metavar="FILE", help="words or phrases to favour, one to a line, as `phrase [:bonus]`"
    )
    search.add_argument("--rescore", metavar="LM", help="an ARPA model with which to rescore the lattices")
    output = parser.add_argument_group("output")
    output.add_argument("--format", choices=["text", "jsonl", "ctm"], default="text", help="(default: %(default)s)")
    output.add_argument("--nbest", type=int, metavar="N", help="give the N best word sequences, in text or jsonl")
    output.add_argument("-o", "--output", metavar="FILE", help="write here rather than to stdout")
    output.add_argument("--lattice-dir", metavar="FOLDER", help="write each utterance's word lattice here")
    output.add_argument("--lattice-format", choices=_LATTICE_SUFFIXES, default="openfst", help="(default: %(default)s)")
    output.add_argument("--text", metavar="REFERENCE", help="lines of `id word word ...`, to print the word error rate")
    output.add_argument(
        "--oracle", action="store_true", help="with --text, also print the least that the lattices allow"
    )


def _read_boosts(path: FilePath) -> tuple[dict[str, float], dict[str, int]]:
    """Each phrase's bonus, and its line."""
    boosts, lines = {}, {}
    for line, words in numbered_fields(read_text(path)):
        bonus = defaults.DEFAULT_BOOST
        if len(words) > 1 and words[-1].startswith(":"):
            with naming(f"{path}: line {line}: the bonus"):
                bonus = checked_cost(float(words.pop()[1:]), "it")
        boosts[" ".join(words)], lines[" ".join(words)] = bonus, line
    return boosts, lines


class _Result(NamedTuple):
    lines: list[str]
    words: list[str]
    oracle_errors: int
    lattice: WordLattice | None


class DecodingJob:
    """Made before the slow work, so that a slip in the options is reported at once."""

    def __init__(self, args: argparse.Namespace, names: Sequence[str], inputs: Sequence[str | None]) -> None:
        for option in ("lm_scale", "beam", "lattice_beam"):
            if not 0 <= getattr(args, option) < math.inf:
                raise ValueError(
                    f"--{option.replace('_', '-')} must be a number from 0 up, not {getattr(args, option)}"
                )
        if args.nbest is not None and (args.nbest < 1 or args.format == "ctm"):
            raise ValueError("--nbest must be 1 or more, and needs the format text or jsonl")
        if args.oracle and args.text is None:
            raise ValueError("--oracle needs --text")
        if args.output:
            checked_output(args.output, *inputs, args.text, args.boost, args.rescore)
        self._args, self._names = args, names
        self._references = None if args.text is None else read_transcripts(args.text)
        if self._references is not None and (missing := [name for name in names if name not in self._references]):
            raise ValueError(f"{args.text}: there is no transcript for {missing[0]!r} ({len(missing)} are missing)")
        self._boosts, self._boost_lines = _read_boosts(args.boost) if args.boost else ({}, {})
        self._lm = read_arpa(args.rescore) if args.rescore else None

    def _decoder(self, graph: Fsa | FilePath, device: torch.device, tables: dict[str, Any]) -> defaults.Decoder:
        args = self._args
        needs_lattice = args.format != "text" or args.nbest or args.rescore or args.lattice_dir or args.oracle
        try:
            return defaults.Decoder(
                graph,
                lm_scale=args.lm_scale,
                word_bonus=args.word_bonus,
                boost=self._boosts,
                beam=args.beam,
                lattice_beam=args.lattice_beam if needs_lattice else 0,
                max_active=args.max_active,
                device=device,
                **tables,
            )
        except BadPhrase as error:
            raise ValueError(f"{args.boost}: line {self._boost_lines[error.args[0]]}: {error}") from None

    def run(
        self,
        graph: Fsa | FilePath,
        read: Callable[[str], Tensor],
        frame_seconds: float,
        device: torch.device,
        **tables: Any,
    ) -> None:
        """`tables` are the decoder's `words` and `tokens`."""
        args, decoder = self._args, self._decoder(graph, device, tables)

        def work(batch: dict[str, Tensor]) -> list[_Result]:
            decodings = decoder(
                [frames.where(frames == -math.inf, frames.log_softmax(-1)) for frames in batch.values()]
            )
            return [self._result(name, decoding, frame_seconds) for name, decoding in zip(batch, decodings)]

        job, results = BatchJob(self._names, device), {}
        if args.lattice_dir and job.leads:
            Path(args.lattice_dir).mkdir(parents=True, exist_ok=True)
        for name, result in job.results(read, work, "decoding"):
            if result.lattice is not None:
                self._write_lattice(name, result.lattice, frame_seconds)
            results[name] = result._replace(lattice=None)
        if job.leads and (results or not self._names):
            self._report(results)
        job.finish()

    def _result(self, name: str, decoding: Decoding, frame_seconds: float) -> _Result:
        args = self._args
        if decoding.best.score == -math.inf:
            warnings.warn(f"{name}: no path through the graph fits this utterance", stacklevel=1)
        if self._lm is not None:
            decoding = decoding.rescored(self._lm)
        if args.format == "ctm":
            lines = ctm_lines(name, decoding.word_spans, frame_seconds)
        elif args.format == "jsonl":
            fields = _fields(decoding.best)
            if args.nbest:
                fields["nbest"] = list(map(_fields, decoding.nbest(args.nbest)))
            lines = [json_line(name, decoding.word_spans, decoding.token_spans, frame_seconds, **fields)]
        elif args.nbest:
            lines = [" ".join([f"{name}-{i}", *each.words]) for i, each in enumerate(decoding.nbest(args.nbest), 1)]
        else:
            lines = [" ".join([name, *decoding.words])]
        oracle = decoding.oracle_errors(self._references[name]) if args.oracle and self._references else 0
        return _Result(lines, decoding.words, oracle, decoding._word_lattice if args.lattice_dir else None)

    def _write_lattice(self, name: str, lattice: WordLattice, frame_seconds: float) -> None:
        path = Path(self._args.lattice_dir, file_name(name) + _LATTICE_SUFFIXES[self._args.lattice_format])
        if self._args.lattice_format == "openfst":
            write_openfst(lattice.fsa, path)
            return
        with atomic_write(path) as file:
            file.write(slf_text(lattice, name, frame_seconds, self._args.word_bonus).encode())

    def _report(self, results: dict[str, _Result]) -> None:
        """Only at the end, so that a failure of the whole command leaves no partial transcript."""
        text = "".join(f"{line}\n" for result in results.values() for line in result.lines)
        if self._args.output:
            with atomic_write(self._args.output) as file:
                file.write(text.encode())
        else:
            print(text, end="", flush=True)
        if self._references is not None:
            errors = WordErrors.of((self._references[name], result.words) for name, result in results.items())
            print(errors, file=sys.stderr)
            if self._args.oracle:
                fewest = sum(result.oracle_errors for result in results.values())
                print("oracle", errors._replace(errors=fewest), file=sys.stderr)


def _fields(hypothesis: Hypothesis) -> dict[str, Any]:
    scores = {name: getattr(hypothesis, name) for name in ("score", "am_score", "lm_score")}
    return {"text": hypothesis.text, **{name: round(x, 4) if math.isfinite(x) else None for name, x in scores.items()}}
