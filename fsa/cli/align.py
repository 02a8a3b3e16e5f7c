"""`fsa align`: find when each word of a transcript was said."""

import argparse
from pathlib import Path

from torch import Tensor

from fsa.cli.audio import Recordings, add_corpus_arguments, corpus_from
from fsa.cli.batch_job import add_device_argument, usable_device
from fsa.cli.compile import add_lexicon_arguments, lexicon_from
from fsa.cli.corpus import read_transcripts
from fsa.cli.outputs import SUFFIXES, Output, Result, add_output_arguments, output_format
from fsa.cli.timed_text import timed_text
from fsa.core.files import read_text
from fsa.decoding.align import align
from fsa.words.scripts import joined

_FORMATS = [form for form in SUFFIXES if form != "text"]
_TRANSCRIPT_SUFFIXES = (".txt", ".lab")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_corpus_arguments(parser)
    meaning = "lines of `id word word ...` (default: the .txt or .lab file beside each audio file, which has no id)"
    parser.add_argument("--text", metavar="FILE", help=meaning)
    add_lexicon_arguments(parser)
    add_output_arguments(parser, _FORMATS, "ctm")
    parser.add_argument("--exact", action="store_true", help="prove each path the best, however long the utterance")
    add_device_argument(parser)


def _transcripts_beside(recordings: Recordings) -> dict[str, Path]:
    options = {name: map(Path(path).with_suffix, _TRANSCRIPT_SUFFIXES) for name, path in recordings.paths.items()}
    return {name: found for name, paths in options.items() if (found := next(filter(Path.is_file, paths), None))}


def run(args: argparse.Namespace) -> None:
    device = usable_device(args.device)
    corpus, beside = corpus_from(args, device, normalises=False), {}
    if args.text is None:
        if not isinstance(corpus, Recordings):
            raise ValueError("give the transcripts with --text")
        corpus.companions = beside = _transcripts_beside(corpus)
    listed = {} if args.text is None else read_transcripts(args.text, corpus.names)
    transcripts = {name: " ".join(words) for name, words in listed.items()}
    inputs = args.text, args.tokens, args.lexicon, args.sentencepiece, args.model, *beside.values()
    output = Output(args, output_format(args, _FORMATS, "ctm"), corpus, inputs)
    lexicon = lexicon_from(args, corpus.model.lexicon if isinstance(corpus, Recordings) else None)

    def find_transcript(name: str) -> None:
        if name in beside:
            transcripts[name] = read_text(beside[name])
        elif name not in transcripts:
            raise ValueError(
                f"{args.text} has no transcript for {name}"
                if args.text
                else f"{name} has no .txt or .lab file beside it; give the transcripts with --text"
            )

    def work(batch: dict[str, Tensor]) -> list[Result]:
        spoken, results = [transcripts[name] for name in batch], []
        found = align([frames.to(device) for frames in batch.values()], None, spoken, lexicon, exact=args.exact)
        for name, each in zip(batch, found):
            if each.error:
                raise ValueError(f"{name}: {each.error}")
            fields = {"text": joined([word.text for word in each.words]), "score": round(each.score, 4)}
            text = timed_text(
                output.format, name, each.words, each.tokens, len(each.labels), corpus.frame_seconds, fields
            )
            results.append(Result(text))
        return results

    output.run(work, "aligning", device, find_transcript)[1].finish()
