"""Totals in the log semiring, and their gradients, by forward-backward."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from fsa.losses.formats import FORMATS, result_dtype
from fsa.losses.node_graphs import NodeGraphs, node_graphs_of
from fsa.search.utterances import Utterances
from ragged.indexes import count_up, materialized, needs_grad
from ragged.launch import C_NAMES, lanes_for, launch, teams_for

ABREAST = 8  # The slots of `Floats` in cuda/losses/chance.h.
ABREAST_COST = 3  # How many utterances go through alone in the time that `ABREAST` take side by side.
MAX_ABREAST_BYTES = 1 << 30  # Of scratch memory for one thread.
MAX_FLOAT32_TOTAL = 2.0**21  # Float32 exponents stay whole numbers up to a few times this.
MAX_FLOAT64_TOTAL = 2.0**50
MASK = -1e11  # Low enough to rule a path out, and yet 10,000 of it are within `MAX_FLOAT64_TOTAL`.


class _Problem(NamedTuple):
    """The arrays are [utterance] int64, and on the host, so that planning waits for no device."""

    graphs: NodeGraphs
    batch: dict[str, Any]  # The kernels' `Segments`.
    first_rows: np.ndarray
    durations: np.ndarray
    sizes: np.ndarray  # As `NodeGraphs.sizes`.
    delay_penalty: float


def log_totals(utterances: Utterances, delayed: Tensor | None = None, delay_penalty: float = 0.0) -> Tensor:
    """[utterance] float64. At frame t of T, the arcs marked in `delayed` gain `delay_penalty * (T // 2 - t)`."""
    dense, scores = utterances.dense, utterances.graphs.scores
    graphs = node_graphs_of(utterances.graphs, delayed)
    graph_of = np.arange(utterances.count) * (len(graphs.sizes) > 1)
    first_rows, durations = (each.numpy().astype(np.int64) for each in (dense._first_rows, dense._duration))
    sizes = graphs.sizes[graph_of]
    cells = durations * sizes[:, 3]
    table = torch.from_numpy(np.stack([graph_of, first_rows, durations, cells.cumsum() - cells])).to(utterances.device)
    batch: dict[str, Any] = dict(zip(("graph_of", "first_rows", "durations", "cell_starts"), table.unbind()))
    batch |= graphs.columns | {"num_classes": utterances.num_classes}
    problem = _Problem(graphs, batch, first_rows, durations, sizes, delay_penalty)
    return _LogTotals.apply(dense._output, scores, problem, needs_grad(dense._output), needs_grad(scores))


class _LogTotals(torch.autograd.Function):
    """Both passes run in `forward`, so that only posteriors outlive it, and a thread reuses its memory."""

    @staticmethod
    def forward(
        ctx: Any, output: Tensor, scores: Tensor, problem: _Problem, for_frames: bool, for_arcs: bool
    ) -> Tensor:
        def run(dtype: torch.dtype, softened: bool = False) -> tuple[Tensor, Tensor, Tensor]:
            cells, weights = _read_columns(output, problem).to(dtype), materialized(scores.to(dtype))
            if softened:
                cells, weights = (each.where(each.isinf(), each.clamp(min=MASK)) for each in (cells, weights))
            totals, arc_counts = _run(cells, weights, problem, for_frames or for_arcs, for_arcs)
            return totals, cells, arc_counts

        totals, cells, arc_counts = run(result_dtype(output, scores))
        largest = max(filter(math.isfinite, totals.abs().tolist()), default=0)
        if largest > MAX_FLOAT32_TOTAL and cells.dtype == torch.float32:
            totals, cells, arc_counts = run(torch.float64)
        if largest > MAX_FLOAT64_TOTAL and (for_frames or for_arcs):  # Every path takes a mask, which hides the rest.
            _, cells, arc_counts = run(torch.float64, softened=True)
        ctx.save_for_backward(totals.isnan(), cells.to(result_dtype(output)) if for_frames else None, arc_counts)
        ctx.problem, ctx.shape, ctx.dtype = problem, output.shape, output.dtype
        return totals

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        spoiled, posteriors, arc_counts = ctx.saved_tensors
        factors = grad.masked_fill(spoiled & (grad != 0), math.nan)
        for_frames, for_arcs = ctx.needs_input_grad[:2]
        return (
            _frame_gradient(ctx.problem, posteriors, factors, ctx.shape, ctx.dtype) if for_frames else None,
            _arc_gradient(ctx.problem, arc_counts, factors.to(arc_counts.dtype)) if for_arcs else None,
            *[None] * 3,
        )


def _read_columns(output: Tensor, problem: _Problem) -> Tensor:
    """[utterance][frame][column] scores. The output is read where it lies, whatever its dtype and strides."""
    output, count = output.resolve_neg(), len(problem.durations)
    cells = output.new_empty(int(problem.durations @ problem.sizes[:, 3]), dtype=result_dtype(output))
    extent = output.numel() and 1 + sum((size - 1) * step for size, step in zip(output.shape, output.stride()))
    teams_each = teams_for(len(cells) // max(count, 1) + 1, output.device)
    launch(
        f"ReadColumns<{FORMATS[output.dtype]}>",
        output.device,
        count * teams_each,
        batch=problem.batch,
        output=output.as_strided([extent], [1]),
        **dict(zip(("sequence_stride", "frame_stride", "class_stride"), output.stride())),
        num_frames=output.shape[1],
        teams_each=teams_each,
        delay_penalty=problem.delay_penalty,
        cells=cells,
    )
    return cells


def _run(cells: Tensor, scores: Tensor, problem: _Problem, with_backward: bool, for_arcs: bool) -> list[Tensor]:
    """Totals, and how often each utterance takes each arc. The backward pass turns `cells` into posteriors."""
    graphs, durations, device, real = problem.graphs, problem.durations, scores.device, C_NAMES[scores.dtype]
    states, arcs, nodes, columns = problem.sizes.T
    layers = durations + 2 if with_backward else 2
    floats = 2 * ((durations + 2) * columns + (layers + 1) * nodes + 2 * states + for_arcs * arcs)  # [utterance]
    results = {
        "totals": scores.new_empty(len(durations), dtype=torch.float64),
        "arc_counts": scores.new_zeros(for_arcs * int(arcs.sum())),
    }
    weights = {
        "entering_weights": _chances(scores, graphs.entering_arcs),
        "merging_weights": None,
        "leaving_weights": _chances(scores, graphs.leaving_arcs),
        "arc_weights": _chances(scores, count_up(len(scores), device)) if for_arcs else None,
    }
    if graphs.arguments["merging"]["rows"] is not None:
        ones = torch.eye(1, 2, dtype=scores.dtype, device=device)
        weights["merging_weights"] = ones.expand(len(graphs.arguments["node_states"]), 2).contiguous()
    for width, order in zip((ABREAST, 1), _abreast_and_alone(problem, scores, floats)):
        if order:
            teams, room = -(-len(order) // width), width * int(floats[order].max())
            launch(
                f"DenseTotals<{real}, {'Floats' if width > 1 else real}>",
                device,
                teams,
                graphs=graphs.arguments,
                batch=problem.batch,
                order=torch.tensor(order, dtype=torch.int32, device=device),
                scratch=scores.new_empty(lanes_for(teams, device) * room),
                room=room,
                with_backward=with_backward,
                cells=cells,
                **weights,
                **results,
            )
    return list(results.values())


def _abreast_and_alone(problem: _Problem, scores: Tensor, floats: np.ndarray) -> tuple[list[int], list[int]]:
    """The utterances that share vector registers, and the rest, each longest first. Results are the same either way."""
    order, steps = np.argsort(-problem.durations, kind="stable").tolist(), (problem.durations + 1).tolist()
    is_shared = scores.is_cpu and scores.dtype == torch.float32 and len(problem.graphs.sizes) == 1
    if not is_shared or torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"):
        return [], order
    threads = lanes_for(len(order), scores.device)
    abreast: list[int] = []
    alone: list[int] = []
    while (taken := len(abreast) + len(alone)) < len(order):
        group, longest = order[taken : taken + ABREAST * threads], order[taken]  # What all threads would take at once.
        is_faster = ABREAST_COST * steps[longest] * threads <= sum(steps[i] for i in group)
        if is_faster and ABREAST * floats[longest] * scores.itemsize <= MAX_ABREAST_BYTES:
            abreast += group
        else:
            alone.append(longest)
    return abreast, alone


def _chances(scores: Tensor, arcs: Tensor) -> Tensor:
    out = scores.new_empty(len(arcs), 2)
    teams = teams_for(len(arcs), arcs.device)
    launch(f"GatherChances<{C_NAMES[scores.dtype]}>", arcs.device, teams, scores=scores, indexes=arcs, out=out)
    return out


def _segments_overlap(problem: _Problem) -> bool:
    order = problem.first_rows.argsort()
    return bool((np.diff(problem.first_rows[order]) < problem.durations[order[:-1]]).any())


def _frame_gradient(
    problem: _Problem, posteriors: Tensor, factors: Tensor, shape: torch.Size, dtype: torch.dtype
) -> Tensor:
    if dtype != posteriors.dtype and _segments_overlap(problem):
        dtype = posteriors.dtype  # A half-precision sum stalls after a few hundred terms.
    out, num_rows = posteriors.new_empty(shape, dtype=dtype), shape[0] * shape[1]
    launch(
        f"SpreadPosteriors<{FORMATS[dtype]}>",
        out.device,
        min(num_rows, teams_for(out.numel() // 4, out.device) + 1),
        batch=problem.batch,
        cells=posteriors,
        factors=factors.to(posteriors.dtype).contiguous(),
        num_rows=num_rows,
        out=out,
    )
    return out


def _arc_gradient(problem: _Problem, arc_counts: Tensor, factors: Tensor) -> Tensor:
    arcs = problem.graphs.sizes[:, 1]
    if len(arcs) == 1:
        return (factors[:, None] * arc_counts.view(len(factors), int(arcs[0]))).sum(0)
    repeats = torch.tensor(arcs, device=factors.device)
    return arc_counts * factors.repeat_interleave(repeats, output_size=len(arc_counts))
