"""What `fsa decode` and `fsa transcribe` share: their options, and everything after the network."""

import argparse
import math
import sys
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fsa.cli.batch_job import BatchJob
from fsa.cli.compile import add_vocabulary_arguments, vocabulary_options
from fsa.cli.corpus import file_name, read_transcripts
from fsa.cli.graph_files import checked_output
from fsa.cli.timed_text import ctm_lines, json_line
from fsa.core.files import FilePath, atomic_write, naming, numbered_fields, read_text
from fsa.decoding import decoder as defaults
from fsa.decoding.boost import BadPhrase, checked_bonus
from fsa.decoding.decoder import Decoder
from fsa.decoding.errors import WordErrors, error_rates
from fsa.decoding.hlg import compile_hlg
from fsa.decoding.result import Decoding, Hypothesis
from fsa.decoding.slf import slf_text
from fsa.decoding.word_lattice import WordLattice
from fsa.io.openfst import write_openfst
from fsa.words.lexicon import Lexicon
from fsa.words.ngrams import NgramModel, load_lm
from fsa.words.ngrams.model import MODEL_SCALE
from fsa.words.vocabulary import UNKNOWN_COST, UNKNOWN_TOKEN_COST

_LATTICE_SUFFIXES = {"openfst": ".fst", "slf": ".slf"}
# Each option of a Decoder: its meaning, and its defaults with --lm and with --graph.
_SEARCH_OPTIONS: dict[str, tuple[str, float, float]] = {
    "lm_scale": ("the language model's weight", MODEL_SCALE, defaults.LM_SCALE),
    "word_bonus": ("added for each word", defaults.WORD_BONUS, defaults.WORD_BONUS),
    "beam": ("the search's beam", defaults.LM_BEAM, defaults.BEAM),
    "lattice_beam": ("the beam of the alternatives kept", defaults.LATTICE_BEAM, defaults.LATTICE_BEAM),
    "min_active": ("the fewest states kept at a frame", defaults.LM_MIN_ACTIVE, defaults.MIN_ACTIVE),
    "max_active": ("the most states kept at a frame", defaults.LM_MAX_ACTIVE, defaults.MAX_ACTIVE),
}


def _flag(option: str) -> str:
    return "--" + option.replace("_", "-")


def add_decoding_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", default="cpu", help="cpu, cuda or cuda:N (default: %(default)s)")
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--lm", metavar="FILE", help="a language model: ARPA, KenLM's binary, or ours (default: none)")
    source.add_argument("--graph", metavar="FILE", help="a graph from `fsa compile`, or k2's HLG.pt")
    parser.add_argument("--lm-unit", choices=["words", "tokens"], help="what --lm is over (default: by its vocabulary)")
    add_vocabulary_arguments(parser)
    search = parser.add_argument_group("search")
    for option, (meaning, with_lm, with_graph) in _SEARCH_OPTIONS.items():
        default = f"{with_lm:g}" + f", or {with_graph:g} with --graph" * (with_graph != with_lm)
        default += f", or {defaults.CLOSED_LM_BEAM:g} for a closed vocabulary" * (option == "beam")
        metavar = "N" if isinstance(with_lm, int) else "X"
        search.add_argument(_flag(option), type=type(with_lm), metavar=metavar, help=f"{meaning} (default: {default})")
    search.add_argument(
        "--boost", metavar="FILE", help="words or phrases to favour, one to a line, as `phrase [:bonus]`"
    )
    search.add_argument("--rescore", metavar="LM", help="a language model with which to rescore the lattices")
    output = parser.add_argument_group("output")
    output.add_argument("--format", choices=["text", "jsonl", "ctm"], default="text", help="(default: %(default)s)")
    output.add_argument("--nbest", type=int, metavar="N", help="give the N best word sequences, in text or jsonl")
    output.add_argument("-o", "--output", metavar="FILE", help="write here rather than to stdout")
    output.add_argument("--lattice-dir", metavar="FOLDER", help="write each utterance's word lattice here")
    output.add_argument("--lattice-format", choices=_LATTICE_SUFFIXES, default="openfst", help="(default: %(default)s)")
    output.add_argument("--text", metavar="REFERENCE", help="lines of `id word word ...`, to print the word error rate")
    output.add_argument("--cer", action="store_true", help="with --text, also print the character error rate")
    output.add_argument("--case-sensitive", action="store_true", help="with --text, count letter case as an error")
    output.add_argument(
        "--oracle", action="store_true", help="with --text, also print the least that the lattices allow"
    )


def check_unused(args: argparse.Namespace, cause: str, **untouched: object) -> None:
    """Refuse options that would be ignored. `untouched` has the default of each."""
    for option, default in untouched.items():
        if getattr(args, option) != default:
            raise ValueError(f"{_flag(option)} has no effect with {cause}")


def decoder_maker(args: argparse.Namespace, lexicon: Lexicon, lm: NgramModel | None) -> Callable[..., Decoder]:
    """For a command that has no --graph. The result takes the options of the search."""
    options = vocabulary_options(args, lexicon)
    if lm is None:
        return partial(Decoder, compile_hlg(lexicon.tokens, None, lexicon, **options))
    return partial(Decoder.from_lm, lm, lexicon=lexicon, unit=args.lm_unit, **options)


def _read_boosts(path: FilePath, may_be_negative: bool) -> tuple[dict[str, float], dict[str, int]]:
    """Each phrase's bonus, and its line."""
    boosts, lines = {}, {}
    for line, words in numbered_fields(read_text(path)):
        bonus = defaults.DEFAULT_BOOST
        if len(words) > 1 and words[-1].startswith(":"):
            with naming(f"{path}: line {line}: the bonus"):
                bonus = checked_bonus(float(words.pop()[1:]), "it", may_be_negative)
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
        self._options = {option: value for option in _SEARCH_OPTIONS if (value := getattr(args, option)) is not None}
        for option, value in self._options.items():
            if option != "word_bonus" and not 0 <= value < math.inf:
                raise ValueError(f"{_flag(option)} must be a number from 0 up, not {value}")
        if args.lm is None:
            costs = {"unknown_cost": UNKNOWN_COST, "unknown_token_cost": UNKNOWN_TOKEN_COST}
            check_unused(args, "--graph" if args.graph else "no --lm", lm_unit=None, closed_vocabulary=False, **costs)
        if args.nbest is not None and (args.nbest < 1 or args.format == "ctm"):
            raise ValueError("--nbest must be 1 or more, and needs the format text or jsonl")
        for option in ("oracle", "cer", "case_sensitive"):
            if getattr(args, option) and args.text is None:
                raise ValueError(f"{_flag(option)} needs --text")
        if args.output:
            checked_output(args.output, *inputs, args.lm, args.graph, args.text, args.boost, args.rescore)
        self._args, self._names = args, names
        self._references = None if args.text is None else read_transcripts(args.text)
        if self._references is not None and (missing := [name for name in names if name not in self._references]):
            raise ValueError(f"{args.text}: there is no transcript for {missing[0]!r} ({len(missing)} are missing)")
        self._boosts, self._boost_lines = _read_boosts(args.boost, bool(args.lm)) if args.boost else ({}, {})
        self.lm, self._rescoring_lm = (load_lm(path) if path else None for path in (args.lm, args.rescore))

    def _decoder(self, make_decoder: Callable[..., Decoder], device: torch.device) -> Decoder:
        args = self._args
        needs_lattice = args.format != "text" or args.nbest or args.rescore or args.lattice_dir or args.oracle
        options = self._options if needs_lattice else self._options | {"lattice_beam": 0}
        try:
            return make_decoder(**options, boost=self._boosts, device=device)
        except BadPhrase as error:
            raise ValueError(f"{args.boost}: line {self._boost_lines[error.args[0]]}: {error}") from None

    def run(
        self,
        make_decoder: Callable[..., Decoder],
        read: Callable[[str], Tensor],
        frame_seconds: float,
        device: torch.device,
    ) -> None:
        args, decoder = self._args, self._decoder(make_decoder, device)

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
        if self._rescoring_lm is not None:
            decoding = decoding.rescored(self._rescoring_lm)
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
        oracle = 0
        if args.oracle and self._references:
            oracle = decoding.oracle_errors(self._references[name], case_sensitive=args.case_sensitive)
        return _Result(lines, decoding.words, oracle, decoding._word_lattice if args.lattice_dir else None)

    def _write_lattice(self, name: str, lattice: WordLattice, frame_seconds: float) -> None:
        path = Path(self._args.lattice_dir, file_name(name) + _LATTICE_SUFFIXES[self._args.lattice_format])
        if self._args.lattice_format == "openfst":
            write_openfst(lattice.fsa, path)
            return
        with atomic_write(path) as file:
            file.write(slf_text(lattice, name, frame_seconds, self._args.word_bonus or 0.0).encode())

    def _report(self, results: dict[str, _Result]) -> None:
        """Only at the end, so that a failure of the whole command leaves no partial transcript."""
        text = "".join(f"{line}\n" for result in results.values() for line in result.lines)
        if self._args.output:
            with atomic_write(self._args.output) as file:
                file.write(text.encode())
        else:
            print(text, end="", flush=True)
        if self._references is not None:
            pairs = [(self._references[name], result.words) for name, result in results.items()]
            print(*error_rates(pairs, self._args.case_sensitive, self._args.cer), sep="\n", file=sys.stderr)
            if self._args.oracle:
                fewest = sum(result.oracle_errors for result in results.values())
                print("oracle", WordErrors(fewest, sum(len(reference) for reference, _ in pairs)), file=sys.stderr)


def _fields(hypothesis: Hypothesis) -> dict[str, Any]:
    scores = {name: getattr(hypothesis, name) for name in ("score", "am_score", "lm_score")}
    return {"text": hypothesis.text, **{name: round(x, 4) if math.isfinite(x) else None for name, x in scores.items()}}
