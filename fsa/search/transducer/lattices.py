"""From the logs of streams to a batch of lattices."""

import itertools
from typing import Any

import torch
from torch import Tensor

import ragged
from fsa.core.attributes import GRAPH_ONLY, Origin, carry
from fsa.core.batch import create_fsa_vec
from fsa.core.fsa import Fsa, PerArc, assemble
from fsa.core.structure import Structure
from fsa.search.transducer.logs import Outcome, Table
from ragged import RaggedShape, RaggedTensor
from ragged.indexes import check_same_device, check_size, empty_ints, gather, needs_grad, splits_from_ids, zero_ints
from ragged.launch import launch
from ragged.launch.signature import words_in
from ragged.shape import regular_shape

_INT_COLUMNS = ("sources", "dests", "labels", "arc_map", "cells")


def check_log_probs(log_probs: Tensor, name: str, num_contexts: int, table: Table) -> None:
    if not (isinstance(log_probs, Tensor) and log_probs.is_floating_point()):
        raise TypeError(f"{name} must be a floating-point tensor, not {getattr(log_probs, 'dtype', type(log_probs))}")
    if log_probs.shape != (num_contexts, table.vocab_size):
        raise ValueError(
            f"{name} needs a row for each context and a column for each token, {[num_contexts, table.vocab_size]}, "
            f"but has the shape {list(log_probs.shape)}"
        )
    if log_probs.device != table.device:
        raise ValueError(f"mixed devices: {name} is on {log_probs.device}, and the streams on {table.device}")


def checked_rows(log_probs: Tensor | None, shape: RaggedShape | None, num_frames: int, table: Table) -> Tensor | None:
    """The row splits that give each frame's streams their rows of `log_probs`."""
    if log_probs is None and shape is None:
        return None
    if log_probs is None or shape is None:
        raise ValueError("log_probs and t2s2c_shape must be given together")
    if not isinstance(shape, RaggedShape):
        raise TypeError(f"t2s2c_shape must be a RaggedShape, not {type(shape).__name__}")
    check_same_device(t2s2c_shape=shape.device, streams=table.device)
    if shape.num_axes != 3 or shape.dim0 < num_frames or (shape.row_lengths(1) != len(table.logs)).any():
        raise ValueError(
            f"t2s2c_shape must be [frame][stream][context], with {num_frames} or more frames of "
            f"{len(table.logs)} streams each, but its sizes are {list(shape.tot_sizes())}"
        )
    check_log_probs(log_probs, "log_probs", shape.numel(), table)
    check_size(log_probs.numel(), "log-probs to index")
    return shape.row_splits(2)


def read_lattices(
    table: Table,
    cursors: Tensor,
    log_ends: list[int],
    num_frames: list[int],
    num_advanced: list[int],
    allow_partial: bool,
    log_probs: Tensor | None,
    rows: Tensor | None,
) -> Fsa:
    if not table.logs:
        return create_fsa_vec([])
    device, count = table.device, len(table.logs)
    mark_splits = _splits([end // words_in("RnntHypothesis") + 1 for end in log_ends], "hypotheses")
    marks, sizes = empty_ints(mark_splits[-1], device), zero_ints(count * words_in("RnntSizes"), device)

    def run(state_ends: list[int], arc_ends: list[int], out: dict[str, Any]) -> None:
        requests = list(zip(num_frames, num_advanced, mark_splits, state_ends, arc_ends))
        launch(
            "RnntLattice",
            device,
            count,
            streams=table.argument(cursors),
            requests=torch.tensor(requests, dtype=torch.int32, device=device),
            allow_partial=allow_partial,
            row_splits=rows,
            marks=marks,
            sizes=sizes,
            out=out,
        )

    run([0] * count, [0] * count, dict.fromkeys([*_INT_COLUMNS, "log_probs"]))
    outcomes, num_states, num_arcs = sizes.view(count, -1).T.tolist()
    _check(outcomes)
    state_splits, arc_splits = _splits(num_states, "states"), _splits(num_arcs, "arcs")
    out = {name: empty_ints(arc_splits[-1], device) for name in _INT_COLUMNS}
    out["log_probs"] = torch.empty(arc_splits[-1], dtype=torch.float32, device=device)
    run(state_splits[1:], arc_splits[1:], out)

    states = torch.tensor(state_splits, dtype=torch.int32, device=device)
    structure = Structure.of(states, splits_from_ids(out["sources"], state_splits[-1]), out["dests"])
    lattice = _with_attributes(structure, out["labels"], out["arc_map"], [log.graph for log in table.logs], arc_splits)
    acoustic = out["log_probs"]
    if log_probs is not None and needs_grad(log_probs):
        given = gather(log_probs.flatten(), out["cells"])
        acoustic = _Attach.apply(acoustic, given)
    lattice.scores = lattice.scores + acoustic
    return lattice


class _Attach(torch.autograd.Function):
    """The values of the first argument, with their gradient going to the second."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, source: Tensor) -> Tensor:
        return values.to(torch.result_type(values, source), copy=True)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor]:
        return None, grad


def _splits(sizes: list[int], what: str) -> list[int]:
    check_size(sum(sizes), what)
    return [0, *itertools.accumulate(sizes)]


def _check(outcomes: list[int]) -> None:
    for i, outcome in enumerate(outcomes):
        if outcome == Outcome.BAD_GRAPH_SCORE:
            raise ValueError(f"the final scores of the graph of stream {i} hold NaN or +inf, or overflow float32")
        if outcome == Outcome.BAD_ROWS:
            raise ValueError(f"t2s2c_shape does not have the numbers of contexts that get_contexts gave for stream {i}")


def _with_attributes(
    structure: Structure, labels: Tensor, arc_map: Tensor, graphs: list[Fsa], arc_splits: list[int]
) -> Fsa:
    """Lattices with the attributes of any of their graphs. Among those that are not per arc, the last wins."""
    firsts = [i for i, graph in enumerate(graphs) if i == 0 or graph is not graphs[i - 1]]
    if len(firsts) == 1:
        return carry(structure, labels, Origin(graphs[0], arc_map, GRAPH_ONLY))
    maps = arc_map.tensor_split([arc_splits[i] for i in firsts[1:]])
    runs = [Origin(graphs[i], part) for i, part in zip(firsts, maps)]
    names = dict.fromkeys(name for run in runs for name in run.fsa._tensor_attr)
    others = {
        name: value
        for run in runs
        for name, value in run.fsa.named_non_tensor_attr()
        if name not in (*names, *GRAPH_ONLY)
    }
    per_arc = {name: _joined(name, runs, others.get(f"{name}_filler", 0)) for name in names}
    return assemble(structure, labels, per_arc, others)


def _joined(name: str, runs: list[Origin], filler: float) -> PerArc:
    """One attribute over runs of streams with different graphs. It is ragged if it is so in any of them."""
    present = [run.fsa._tensor_attr[name] for run in runs if name in run.fsa._tensor_attr]
    model = next((value for value in present if isinstance(value, RaggedTensor)), present[0])
    if len({(value if isinstance(value, Tensor) else value.values).shape[1:] for value in present}) > 1:
        raise ValueError(f"the attribute {name!r} has entries of different shapes in the streams' graphs")
    parts: list[Any] = []
    for graph, arc_map, *_ in runs:
        assert isinstance(arc_map, Tensor)
        value, own_filler = graph._tensor_attr.get(name), graph.get_filler(name)
        if value is None:
            value, own_filler, arc_map = model, filler, torch.full_like(arc_map, -1)
        part = gather(value, arc_map, own_filler) if isinstance(value, Tensor) else value[arc_map]
        if isinstance(model, RaggedTensor) and isinstance(part, Tensor):
            singles = RaggedTensor(regular_shape([len(part), 1], part.device), part.to(model.dtype))
            part = singles.masked_select(arc_map >= 0)
        parts.append(part)
    return torch.cat(parts) if isinstance(model, Tensor) else ragged.cat(parts, 0)
