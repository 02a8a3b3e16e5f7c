"""`fsa tune`: find the LM scale and word bonus that give the fewest errors."""

import argparse
import math
import warnings

import torch
from torch import Tensor

from fsa.cli.audio import Recordings, add_corpus_arguments, corpus_from
from fsa.cli.batch_job import BatchJob, usable_device
from fsa.cli.compile import flag
from fsa.cli.corpus import read_references
from fsa.cli.graph_files import checked_output
from fsa.cli.search_options import Search, add_search_arguments, add_token_arguments
from fsa.decoding import tuning
from fsa.decoding.errors import size_of, unit_of

_LATTICE_BEAM = 12.0
_MOST_STEPS = 200


def _steps(text: str) -> list[float]:
    try:
        if ":" not in text:
            return list(map(float, text.split(",")))
        first, last, step = map(float, text.split(":"))
        if step > 0 and 0 <= (last - first) / step < _MOST_STEPS:
            return [round(first + i * step, 9) for i in range(1 + math.floor((last - first) / step + 1e-6))]
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"expected a,b,c or first:last:step, with at most {_MOST_STEPS} steps: {text!r}")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_corpus_arguments(parser)
    parser.add_argument("--text", required=True, metavar="REFERENCE", help="lines of `id word word ...`")
    for option, values in (("lm_scales", tuning.LM_SCALES), ("word_bonuses", tuning.WORD_BONUSES)):
        meaning = (
            f"a,b,c or first:last:step (default: {flag(option)}={values[0]:g}:{values[-1]:g}:{values[1] - values[0]:g})"
        )
        parser.add_argument(flag(option), type=_steps, default=values, metavar="LIST", help=meaning)
    parser.add_argument("--plot", metavar="FILE", help="draw the grid, as .png, .svg or .pdf")
    add_token_arguments(parser)
    add_search_arguments(parser, takes_model=True, lattice_beam=_LATTICE_BEAM)


def run(args: argparse.Namespace) -> None:
    device, (scales, bonuses) = usable_device(args.device), tuning.checked_grid(args.lm_scales, args.word_bonuses)
    corpus = corpus_from(args, device, normalises=True)
    references, search = read_references(args.text, corpus.names), Search(args)
    if args.plot:
        tuning.check_plot(checked_output(args.plot))
    if not any(references[name] for name in corpus.names):
        raise ValueError(f"{args.text}: there are no words to count errors against")
    decoder = search.decoder(device, corpus.model if isinstance(corpus, Recordings) else None, needs_lattice=True)
    if search.is_greedy:
        raise ValueError("there is no language model to weigh; give --lm, --graph or --grammar")
    unit = unit_of([references[name] for name in corpus.names])

    def work(batch: dict[str, Tensor]) -> list[Tensor]:
        decodings, sentences = decoder(list(batch.values())), [references[name] for name in batch]
        return list(tuning.grid_errors(decoder, decodings, sentences, scales, bonuses, unit))

    job, errors, used = BatchJob(device), torch.zeros((len(scales), len(bonuses)), dtype=torch.int64, device="cpu"), []
    for name, own in job.results(corpus.names, corpus.read, work, "tuning"):
        if own is not None:
            errors += own
            used.append(references[name])
    if used:
        _report(tuning.Tuning(scales, bonuses, errors, size_of(used, unit), unit), args.plot)
    job.finish()


def _report(result: tuning.Tuning, plot: str | None) -> None:
    print(result)
    print(*(f"{flag(option)} {value:g}" for option, value in result.best.items()))
    for (option, value), tried in zip(result.best.items(), (result.lm_scales, result.word_bonuses)):
        if len(tried) > 2 and value in (tried[0], tried[-1]) and (option, value) != ("lm_scale", 0):
            warnings.warn(f"the best {flag(option)} lies at the edge of the grid; try beyond it", stacklevel=1)
    if plot:
        result.plot(plot)
