"""Totals over frames for `torch.compile`: graphs and segments go into its operator as plain tensors."""

from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from fsa.core.dense import DenseFsaVec, Lengths, as_dense, unchecked
from fsa.core.fsa import Fsa, assemble
from fsa.core.structure import Structure
from fsa.losses.derivatives import log_totals
from fsa.losses.opaque import opaque
from fsa.losses.viterbi import best_totals
from fsa.search.utterances import Utterances
from ragged import RaggedTensor
from ragged.launch import eager


def loss_input(output: Any, name: str, lengths: Lengths | None) -> DenseFsaVec:
    """`as_dense`, with no wait for a GPU. A tracer gets segments that are checked only when the loss runs."""
    if is_dynamo_compiling():
        is_pair = isinstance(output, (tuple, list)) and len(output) == 2 and getattr(output[0], "ndim", 0) == 3
        padded, sizes = output if is_pair and lengths is None else (output, lengths)
        if isinstance(padded, Tensor) and isinstance(sizes, (Tensor, list, tuple)):
            return unchecked(padded, sizes if isinstance(sizes, Tensor) else torch.tensor(sizes, device="cpu"))
        if isinstance(output, DenseFsaVec) and lengths is None:
            return output
        if isinstance(output, RaggedTensor) and output.num_axes == 2 and lengths is None:
            return _of_rows(output.values, output.shape.row_splits(1).diff())
        if isinstance(output, (tuple, list)) and lengths is None and all(isinstance(each, Tensor) for each in output):
            return _of_rows(torch.cat(list(output)), torch.tensor([len(each) for each in output], device="cpu"))
    return as_dense(output, name, lengths, may_wait=False)


def _of_rows(rows: Tensor, lengths: Tensor) -> DenseFsaVec:
    return unchecked(rows[None], torch.stack([torch.zeros_like(lengths), lengths.cumsum(0) - lengths, lengths], 1))


def totals_of(
    graphs: Fsa,
    dense: DenseFsaVec,
    names: tuple[str, str],
    a_to_b_map: Tensor | None = None,
    log_semiring: bool = True,
    delayed: Tensor | None = None,
    delay_penalty: float = 0.0,
    loss_dtype: torch.dtype | None = None,
) -> Tensor:
    """`log_totals` or `best_totals`, with errors that call the first two by the caller's `names`."""
    options = a_to_b_map, log_semiring, delayed, delay_penalty
    if not is_dynamo_compiling():
        return _totals(graphs, dense, names, *options, loss_dtype)
    if dense._unchecked is not None:
        segments, overrun = dense._unchecked
    else:
        (first_rows, durations), frames = dense._segments, max(dense._output.shape[1], 1)
        listed = [[row // frames, row % frames, duration] for row, duration in zip(first_rows, durations)]
        segments, overrun = torch.tensor(listed, dtype=torch.int64, device="cpu").view(-1, 3), 0
    structure = graphs._structure
    state_splits = structure.shape.row_splits(1) if structure.batched else None
    parts = graphs.scores, state_splits, structure.arc_splits, structure.dests, graphs._labels
    (totals,) = _totals_of_tensors(dense._output, segments, overrun, *parts, *names, *options)
    return totals if loss_dtype is None else totals.neg().sum(dtype=loss_dtype)


@eager
def _totals(graphs: Fsa, dense: Any, names: Any, *options: Any) -> Tensor:
    a_to_b_map, log_semiring, delayed, delay_penalty, loss_dtype = options
    utterances = Utterances(graphs, dense, a_to_b_map, names, checks_labels=not log_semiring)
    if not log_semiring:
        return best_totals(utterances)
    return log_totals(utterances, delayed, delay_penalty, loss_dtype=loss_dtype)


def _fake(output: Tensor, segments: Tensor, *rest: Any) -> list[Tensor]:
    a_to_b_map = rest[-4]
    return [output.new_empty((segments if a_to_b_map is None else a_to_b_map).shape[0], dtype=torch.float64)]


def _by_rows(output: Tensor, segments: Tensor, overrun: int, scores: Tensor, *rest: Any) -> bool:
    return segments.ndim == 1 and rest[-4] is None and not scores.requires_grad


@opaque(_fake, _by_rows)
def _totals_of_tensors(output: Tensor, segments: Tensor, overrun: int, scores: Tensor, *rest: Any) -> list[Tensor]:
    state_splits, arc_splits, dests, labels, graphs_name, name, *options = rest
    is_padded = segments.ndim != 2
    dense = as_dense(output, name, segments, may_wait=False) if is_padded else DenseFsaVec(output, segments, overrun)
    graphs = assemble(_structure_of(state_splits, arc_splits, dests), labels, {"scores": scores}, {})
    return [_totals(graphs, dense, (graphs_name, name), *options, None)]


def _structure_of(state_splits: Tensor | None, arc_splits: Tensor, dests: Any) -> Structure:
    """Kept on `dests` itself, so that what is derived from it lasts from one call to the next."""
    key = arc_splits.data_ptr(), None if state_splits is None else state_splits.data_ptr()
    if getattr(dests, "_fsa_structure", (None,))[0] != key:
        dests._fsa_structure = key, Structure.of(state_splits, arc_splits, dests.detach())
    return dests._fsa_structure[1]
