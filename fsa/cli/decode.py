"""`fsa decode`: print the words of each utterance."""

import argparse
import math
import sys
import warnings
from collections.abc import Iterable, Iterator, Sequence

import torch
from torch import Tensor

from fsa.algorithms.beam_search import intersect_dense_pruned
from fsa.algorithms.shortest_path import shortest_path
from fsa.cli.corpus import Emissions, read_transcripts
from fsa.core.dense import DenseFsaVec
from fsa.core.fsa import Fsa
from fsa.core.progress import progress_bar
from fsa.decoding.errors import WordErrors
from fsa.decoding.paths import get_aux_labels
from fsa.io.saved import load

LM_SCALE = 0.7
_SEARCH_BEAM, _MIN_ACTIVE, _MAX_ACTIVE = 20.0, 30, 10_000
_BATCH_SIZE = {"cpu": 32, "cuda": 128}
_MAX_BATCH_CELLS = 1 << 27  # Of the padded log-probabilities.


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("emissions", help="an .npz file with [frame][class] log-probabilities for each utterance id")
    parser.add_argument("--graph", required=True, metavar="FILE", help="a graph from `fsa compile`")
    parser.add_argument(
        "--lm-scale", type=float, default=LM_SCALE, metavar="X", help="the graph's weight (default: %(default)s)"
    )
    parser.add_argument("--device", default="cpu", help="cpu, cuda or cuda:N (default: %(default)s)")
    parser.add_argument("--text", metavar="REFERENCE", help="lines of `id word word ...`, to print the word error rate")


def search(graph: Fsa, emissions: Sequence[Tensor], output_beam: float) -> Fsa:
    """A lattice for each [frame][class] tensor."""
    padded = torch.nn.utils.rnn.pad_sequence(list(emissions), batch_first=True).to(graph.device)
    segments = torch.tensor([[i, 0, len(frames)] for i, frames in enumerate(emissions)], device="cpu")
    dense = DenseFsaVec(padded, segments)
    return intersect_dense_pruned(graph, dense, _SEARCH_BEAM, output_beam, _MIN_ACTIVE, _MAX_ACTIVE, allow_partial=True)


def best_words(lattices: Fsa) -> list[list[str]]:
    paths = get_aux_labels(shortest_path(lattices))
    try:
        return [[lattices.aux_labels_sym[word] for word in path] for path in paths]
    except KeyError as error:
        raise ValueError(f"the graph has the word id {error}, which its aux_labels_sym lacks") from None


def _batches(utterances: Iterable[tuple[str, Tensor]], size: int) -> Iterator[dict[str, Tensor]]:
    batch: dict[str, Tensor] = {}
    largest = 0
    for name, frames in utterances:
        largest = max(largest, frames.numel())
        if len(batch) == size or (batch and largest * (len(batch) + 1) > _MAX_BATCH_CELLS):
            yield batch
            batch, largest = {}, frames.numel()
        batch[name] = frames
    if batch:
        yield batch


def _usable_device(name: str) -> torch.device:
    device = torch.device(name)
    if device.type not in _BATCH_SIZE:
        raise ValueError(f"--device must be cpu or cuda, not {name}")
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise ValueError(f"--device {name} is not available: PyTorch sees {torch.cuda.device_count()} CUDA devices")
    return device


def run(args: argparse.Namespace) -> None:
    device = _usable_device(args.device)
    if not 0 <= args.lm_scale < math.inf:
        raise ValueError(f"--lm-scale must be a number from 0 up, not {args.lm_scale}")
    emissions = Emissions(args.emissions)
    references = None if args.text is None else read_transcripts(args.text)
    if references is not None and (missing := [name for name in emissions.names if name not in references]):
        raise ValueError(f"{args.text}: there is no transcript for {missing[0]!r} ({len(missing)} are missing)")
    graph = load(args.graph)
    if not (hasattr(graph, "aux_labels") and hasattr(graph, "aux_labels_sym")):
        raise ValueError(f"{args.graph}: the graph has no words; it needs aux_labels and aux_labels_sym")
    graph.scores = graph.scores.where(graph.scores.isinf(), graph.scores * args.lm_scale)
    graph = graph.to(device)

    hypotheses: dict[str, list[str]] = {}
    with progress_bar(len(emissions.names), desc="decoding", unit="utterance") as bar:
        for batch in _batches(emissions, _BATCH_SIZE[device.type]):
            lattices = search(graph, list(batch.values()), output_beam=0)  # Only the best path is wanted.
            for name, total in zip(batch, lattices.get_tot_scores(True, False).tolist()):
                if total == -math.inf:
                    warnings.warn(f"{name}: no path through the graph fits this utterance", stacklevel=1)
            hypotheses.update(zip(batch, best_words(lattices)))
            bar.update(len(batch))
    # Printed only now, so that a failure leaves no partial transcript where stdout was sent.
    for name, words in hypotheses.items():
        print(name, *words)
    if references is not None:
        sys.stdout.flush()
        print(WordErrors.of((references[name], words) for name, words in hypotheses.items()), file=sys.stderr)
