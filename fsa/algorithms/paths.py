"""Choosing several paths from each automaton. They come as [fsa][path][arc], with arcs numbered across the batch."""

import math

import torch
from torch import Tensor

from fsa.algorithms.distances import totals_to_end
from fsa.algorithms.expand import expand_ragged_attributes
from fsa.algorithms.host import from_host, rows_from_host, to_host
from fsa.algorithms.levels import levels_of
from fsa.algorithms.shortest_path import chains
from fsa.core.attributes import from_arc_map
from fsa.core.budget import arc_budget
from fsa.core.fsa import Fsa, assemble, survey_of
from ragged import RaggedTensor, _native
from ragged.arguments import checked_count
from ragged.indexes import MAX_ELEMENTS, check_size, count_up, empty_ints, gather, splits_from_sizes, true_positions
from ragged.launch import eager, launch, teams_for
from ragged.ops.scan import cumsum_rows
from ragged.ops.softmax import softmax_rows
from ragged.shape import shape_of

_WORK_PER_PATH = 256


def _grouped(counts: Tensor, arc_splits: Tensor, arcs: Tensor) -> RaggedTensor:
    return RaggedTensor(shape_of([splits_from_sizes(counts)[0], arc_splits], len(arcs)), arcs)


@eager
def random_paths(fsas: Fsa, use_double_scores: bool, num_paths: int) -> RaggedTensor:
    """[fsa][path][arc] the arc indexes of `num_paths` paths of each of the acyclic `fsas` that has any.

    Nothing is random: the paths lie at evenly spaced quantiles of the posterior, so likely ones repeat. Probabilities
    are computed in float64, whatever `use_double_scores` is.
    """
    structure, device = fsas._structure, fsas.device
    levels_of(structure, "random_paths")
    to_end, _, totals = totals_to_end(fsas, "random_paths", log_semiring=True)
    has_paths = totals > -math.inf
    members = true_positions(has_paths)
    count = check_size(len(members) * checked_count(num_paths, "num_paths", 0), "paths")
    onward = gather(to_end, structure.batch_dests())
    onward = torch.where(onward == -math.inf, onward, onward + fsas.scores.detach())
    reach = cumsum_rows(structure.arc_splits, softmax_rows(structure.arc_splits, onward, logs=False), exclusive=False)
    arguments = {"graphs": structure.graphs, "reach": reach, "fsas": members, "num_paths": num_paths if count else 0}
    teams, lengths = teams_for(count * _WORK_PER_PATH, device), empty_ints(count, device)
    launch("QuantilePaths", device, teams, **arguments, filling=0, slots=lengths, arcs=None)
    arc_splits, num_arcs = splits_from_sizes(lengths, "arcs")
    arcs = empty_ints(num_arcs, device)
    launch("QuantilePaths", device, teams, **arguments, filling=1, slots=arc_splits, arcs=arcs)
    return _grouped(has_paths * num_paths, arc_splits, arcs)


def _spelling(fsas: Fsa, name: str) -> tuple[Fsa, Tensor]:
    """An acceptor of the attribute's positive values, and its arc map."""
    value = fsas.labels if name == "labels" else fsas._tensor_attr.get(name)
    if value is None or value.dtype not in (torch.int32, torch.int64):
        raise ValueError(f'distinct must be "labels" or the name of an attribute with integers per arc, not {name!r}')
    rows = RaggedTensor(value[:, None]) if isinstance(value, Tensor) else value
    symbols = rows.remove_values_leq(0)
    bare = assemble(fsas._structure, fsas.labels.clone(), {"scores": fsas.scores.detach(), "symbols": symbols}, {})
    expanded, arc_map = expand_ragged_attributes(bare, ret_arc_map=True)
    expanded.labels = expanded.symbols
    return expanded, arc_map


@eager
def k_best_paths(fsas: Fsa, k: int, distinct: str | None = None, *, max_arcs: int | None = None) -> RaggedTensor:
    """[fsa][path][arc] the arc indexes of exactly the `k` best paths of each of `fsas`, best first. Runs on the CPU.

    One that has fewer gives them all. With `distinct`, which names "labels", "aux_labels" or another integer attribute,
    they are the best paths of the `k` best sequences of its values, ignoring 0 and -1. Cycles are allowed unless their
    score is positive. Paths with more than `max_arcs` in all, by default what fits comfortably in memory, are a
    RuntimeError.
    """
    k, device = min(checked_count(k, "k", 0), MAX_ELEMENTS), fsas.device
    survey_of(fsas)
    searched, arc_map = (fsas, None) if distinct is None else _spelling(fsas, distinct)
    labels = count_up(fsas.num_arcs, device) + 1 if distinct is None else searched.labels
    to_end, best_arcs, _ = totals_to_end(searched, "k_best_paths")
    batch = to_host(searched._structure, labels, searched.scores)
    counts, rows = _native.k_best(batch, to_end.numpy(force=True), best_arcs.numpy(force=True), k, arc_budget(max_arcs))
    paths = rows_from_host(rows, device)
    if arc_map is not None:
        paths = paths.with_values(gather(arc_map, paths.values)).remove_values_eq(-1)
    return _grouped(from_host(counts, device), paths.shape.row_splits(1), paths.values)


def chains_along(fsas: Fsa, paths: RaggedTensor) -> Fsa:
    """A batch with a chain for each path, which has the arcs' attributes and gradients."""
    return from_arc_map(fsas, chains(paths.shape.row_splits(2).diff()), paths.values)
