"""What `fsa decode` and `fsa transcribe` share: everything after the network."""

import argparse
import math
import sys
import warnings
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from fsa.cli.audio import Recordings
from fsa.cli.compile import flag
from fsa.cli.corpus import Corpus, read_references
from fsa.cli.outputs import ONE_TO_A_FILE, SUFFIXES, Output, Result, add_output_arguments, file_in, output_format
from fsa.cli.search_options import Search, add_search_arguments
from fsa.cli.timed_text import timed_text
from fsa.decoding.decoder import Decoder
from fsa.decoding.errors import WordErrors, error_rates, size_of, unit_of
from fsa.decoding.result import Decoding, Hypothesis
from fsa.decoding.slf import slf_text
from fsa.io.openfst import openfst_bytes
from fsa.words.ngrams import load_lm

_LATTICE_SUFFIXES = {"openfst": ".fst", "slf": ".slf"}


def add_decoding_arguments(parser: argparse.ArgumentParser, takes_model: bool) -> Any:
    """Gives the group of the options for output."""
    add_search_arguments(parser, takes_model)
    parser.add_argument("--rescore", metavar="LM", help="a language model with which to rescore the lattices")
    output = parser.add_argument_group("output")
    add_output_arguments(output, SUFFIXES, "text")
    output.add_argument("--nbest", type=int, metavar="N", help="give the N best word sequences, in text or jsonl")
    output.add_argument("--lattice-dir", metavar="FOLDER", help="write each utterance's word lattice here")
    output.add_argument("--lattice-format", choices=_LATTICE_SUFFIXES, default="openfst", help="(default: %(default)s)")
    output.add_argument("--text", metavar="REFERENCE", help="lines of `id word word ...`, to print the word error rate")
    output.add_argument("--cer", action="store_true", help="with --text, also print the character error rate")
    output.add_argument("--case-sensitive", action="store_true", help="with --text, count letter case as an error")
    output.add_argument(
        "--oracle", action="store_true", help="with --text, also print the least that the lattices allow"
    )
    return output


class DecodingJob:
    """Made before the slow work, so that a slip in the options is reported at once."""

    def __init__(self, args: argparse.Namespace, corpus: Corpus) -> None:
        self._args, self._corpus, self._format = args, corpus, output_format(args, ONE_TO_A_FILE, "text")
        if args.nbest is not None and (args.nbest < 1 or self._format not in ("text", "jsonl")):
            raise ValueError("--nbest must be 1 or more, and needs the format text or jsonl")
        for option in ("oracle", "cer", "case_sensitive"):
            if getattr(args, option) and args.text is None:
                raise ValueError(f"{flag(option)} needs --text")
        self._references = None if args.text is None else read_references(args.text, corpus.names)
        self._unit = unit_of([self._references[name] for name in corpus.names] if self._references else [])
        self.search = Search(args)
        self._output = Output(args, self._format, corpus, [*self.search.files, args.text, args.rescore])
        self._rescoring_lm = load_lm(args.rescore) if args.rescore else None

    def run(self, device: torch.device) -> None:
        args, recordings = self._args, self._corpus if isinstance(self._corpus, Recordings) else None
        has_confidences = self._format in ("jsonl", "ctm")
        needs_lattice = bool(has_confidences or args.nbest or args.rescore or args.lattice_dir or args.oracle)
        decoder = self.search.decoder(device, recordings.model if recordings else None, needs_lattice)
        if args.lattice_dir:
            Path(args.lattice_dir).mkdir(parents=True, exist_ok=True)

        def work(batch: dict[str, Tensor]) -> list[Result]:
            decodings = zip(batch.items(), decoder(list(batch.values())))
            return [self._result(name, len(frames), decoding, decoder) for (name, frames), decoding in decodings]

        def streamed(name: str) -> Result | None:
            if recordings is None or args.save_emissions or (pieces := recordings.pieces_if_large(name)) is None:
                return None
            stream, num_frames = decoder.stream(), 0
            for piece in pieces:
                stream.feed(piece)
                num_frames += len(piece)
            return self._result(name, num_frames, stream.finish(), decoder)

        facts, job = self._output.run(work, "decoding", device, streamed)
        if self._references is not None and job.leads and (facts or not self._corpus.names):
            pairs = [(self._references[name], own["words"]) for name, own in facts.items()]
            print(*error_rates(pairs, args.case_sensitive, args.cer), sep="\n", file=sys.stderr)
            if args.oracle:
                fewest = sum(own["oracle_errors"] for own in facts.values())
                size = size_of([reference for reference, _ in pairs], self._unit)
                print("oracle", WordErrors(fewest, size, self._unit), file=sys.stderr)
        job.finish()

    def _result(self, name: str, num_frames: int, decoding: Decoding, decoder: Decoder) -> Result:
        args, fit = self._args, {}
        if decoding.misfit is not None:
            fit = {"rejected": decoding.rejected, "misfit": _rounded(decoding.misfit)}
        if decoding.best.score == -math.inf and not decoding.rejected:
            warnings.warn(f"{name}: no path through the graph fits this utterance", stacklevel=1)
        if self._rescoring_lm is not None:
            decoding = decoding.rescored(self._rescoring_lm)
        facts: dict[str, Any] = {} if self._references is None else {"words": decoding.words}
        if args.oracle and self._references:
            facts["oracle_errors"] = decoding._fewest_errors(self._references[name], args.case_sensitive, self._unit)
        files = (self._lattice_file(name, decoding, decoder._word_bonus),) if args.lattice_dir else ()
        return Result(self._text(name, num_frames, decoding, fit), facts, files)

    def _text(self, name: str, num_frames: int, decoding: Decoding, fit: dict[str, Any]) -> str:
        nbest = decoding.nbest(self._args.nbest) if self._args.nbest else None
        if self._format != "text":
            fields = _fields(decoding.best) | fit | ({} if nbest is None else {"nbest": list(map(_fields, nbest))})
            words, tokens = decoding.word_spans, decoding.token_spans if self._format in ("jsonl", "textgrid") else []
            return timed_text(self._format, name, words, tokens, num_frames, self._corpus.frame_seconds, fields)
        if nbest is None:
            return " ".join([name, *decoding.words]) + "\n"
        return "".join(" ".join([f"{name}-{i}", *each.words]) + "\n" for i, each in enumerate(nbest, 1))

    def _lattice_file(self, name: str, decoding: Decoding, word_bonus: float) -> tuple[Path, bytes]:
        path = file_in(self._args.lattice_dir, name, _LATTICE_SUFFIXES[self._args.lattice_format])
        if self._args.lattice_format == "openfst":
            return path, openfst_bytes(decoding.lattice)
        return path, slf_text(decoding._word_lattice, name, self._corpus.frame_seconds, word_bonus).encode()


def _rounded(score: float) -> float | None:
    return round(score, 4) if math.isfinite(score) else None


def _fields(hypothesis: Hypothesis) -> dict[str, Any]:
    return {"text": hypothesis.text} | {
        name: _rounded(getattr(hypothesis, name)) for name in ("score", "am_score", "lm_score")
    }
