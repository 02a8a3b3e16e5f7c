"""Totals in the log semiring, and their gradients, by forward-backward."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from fsa.algorithms.lattice import Utterances
from fsa.losses.node_graphs import NodeGraphs, node_graphs_of
from ragged.indexes import count_up, needs_grad
from ragged.launch import C_NAMES, lanes_for, launch, teams_for

ABREAST = 8  # The slots of `Floats` in cuda/losses/chance.h.
ABREAST_COST = 3  # How many utterances go through alone in the time that `ABREAST` take side by side.
MAX_ABREAST_BYTES = 1 << 30  # Of scratch memory for one thread.
MAX_FLOAT32_TOTAL = 2.0**21  # Float32 exponents stay whole numbers up to a few times this.


class _Problem(NamedTuple):
    graphs: NodeGraphs
    batch: dict[str, Any]  # The kernels' `Segments`.
    durations: Tensor  # [utterance] int64, on the CPU
    sizes: Tensor  # [utterance] as `NodeGraphs.sizes`
    delay_penalty: float


def log_totals(utterances: Utterances, delayed: Tensor | None = None, delay_penalty: float = 0.0) -> Tensor:
    """[utterance] float64. At frame t of T, the arcs marked in `delayed` gain `delay_penalty * (T // 2 - t)`."""
    dense, scores, device = utterances.dense, utterances.graphs.scores, utterances.device
    graphs = node_graphs_of(utterances.graphs, delayed)
    durations, sizes = dense._duration.long(), graphs.sizes.expand(utterances.count, -1)
    cells = durations * sizes[:, 3]
    batch = {
        "graph_of": utterances.graph_of,
        "first_rows": dense._first_rows.to(device),
        "durations": dense._duration.to(device),
        "posterior_starts": (cells.cumsum(0) - cells).to(device),
        "num_classes": utterances.num_classes,
    }
    problem = _Problem(graphs, batch, durations, sizes, delay_penalty)
    wanted = needs_grad(dense._log_probs), needs_grad(scores)
    dtype = torch.promote_types(dense._log_probs.dtype, scores.dtype)
    totals = _LogTotals.apply(dense._log_probs.to(dtype), scores.to(dtype), problem, *wanted)
    if dtype == torch.float32 and (totals.detach().nan_to_num(0, 0, 0).abs() > MAX_FLOAT32_TOTAL).any():
        return _LogTotals.apply(dense._log_probs.double(), scores.double(), problem, *wanted)
    return totals


class _LogTotals(torch.autograd.Function):
    """Both passes run in `forward`, so that only posteriors outlive it, and a thread reuses its memory."""

    @staticmethod
    def forward(
        ctx: Any, log_probs: Tensor, scores: Tensor, problem: _Problem, for_frames: bool, for_arcs: bool
    ) -> Tensor:
        totals, posteriors, arc_counts = _run(log_probs, scores.contiguous(), problem, for_frames or for_arcs, for_arcs)
        ctx.save_for_backward(totals.isnan(), posteriors, arc_counts)
        ctx.problem, ctx.shape = problem, log_probs.shape
        return totals

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        spoiled, posteriors, arc_counts = ctx.saved_tensors
        factors = grad.masked_fill(spoiled & (grad != 0), math.nan).to(posteriors.dtype).contiguous()
        for_frames, for_arcs = ctx.needs_input_grad[:2]
        return (
            _frame_gradient(ctx.problem, posteriors, factors, ctx.shape) if for_frames else None,
            _arc_gradient(ctx.problem, arc_counts, factors) if for_arcs else None,
            *[None] * 3,
        )


def _run(log_probs: Tensor, scores: Tensor, problem: _Problem, with_backward: bool, for_arcs: bool) -> list[Tensor]:
    """Totals; the posterior of each column at each frame; and how often each utterance takes each arc."""
    graphs, durations, device = problem.graphs, problem.durations, scores.device
    states, arcs, nodes, columns = problem.sizes.unbind(1)
    layers = durations + 2 if with_backward else 2
    floats = 2 * ((durations + 2) * columns + (layers + 1) * nodes + 2 * states + for_arcs * arcs)  # [utterance]
    room = max(floats.tolist(), default=0)
    width = ABREAST if _pays_abreast(problem, scores, room) else 1
    teams = -(-len(durations) // width)
    results = {
        "totals": scores.new_empty(len(durations), dtype=torch.float64),
        "posteriors": _fresh(scores, with_backward * int((durations * columns).sum())),
        "arc_counts": scores.new_zeros(for_arcs * int(arcs.sum())),
    }
    num_merged = 0 if graphs.arguments["merging"]["rows"] is None else len(graphs.arguments["node_states"])
    launch(
        f"DenseTotals<{C_NAMES[scores.dtype]}, {'Floats' if width > 1 else C_NAMES[scores.dtype]}>",
        device,
        teams,
        graphs=graphs.arguments,
        batch=problem.batch,
        entering_weights=_chances(scores, graphs.entering_arcs),
        merging_weights=torch.eye(1, 2, dtype=scores.dtype, device=device).repeat(num_merged, 1),
        leaving_weights=_chances(scores, graphs.leaving_arcs),
        arc_weights=_chances(scores, count_up(len(scores), device)) if for_arcs else None,
        log_probs=log_probs.contiguous(),
        delay_penalty=problem.delay_penalty,
        order=durations.argsort(descending=True, stable=True).int().to(device),
        scratch=_fresh(scores, lanes_for(teams, device) * width * room),
        room=width * room,
        with_backward=with_backward,
        **results,
    )
    return list(results.values())


def _pays_abreast(problem: _Problem, scores: Tensor, room: int) -> bool:
    """Whether utterances should share vector registers. Either way their results are the same."""
    count = len(problem.durations)
    if not (scores.is_cpu and scores.dtype == torch.float32 and len(problem.graphs.sizes) == 1 and count > 1):
        return False
    if torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"):
        return False
    threads = lanes_for(count, scores.device)
    is_faster = ABREAST_COST * math.ceil(count / ABREAST / threads) <= math.ceil(count / threads)
    return is_faster and ABREAST * room * scores.itemsize <= MAX_ABREAST_BYTES


def _chances(scores: Tensor, arcs: Tensor) -> Tensor:
    out = scores.new_empty(len(arcs), 2)
    teams = teams_for(len(arcs), arcs.device)
    launch(f"GatherChances<{C_NAMES[scores.dtype]}>", arcs.device, teams, scores=scores, indexes=arcs, out=out)
    return out


def _fresh(like: Tensor, size: int) -> Tensor:
    """`like.new_empty(size)`. NumPy asks Linux for huge pages, which cost far less to touch for the first time."""
    if not like.is_cpu or size < 1 << 20:
        return like.new_empty(size)
    try:
        block = torch.from_numpy(np.empty(size * like.itemsize + 64, np.uint8))
    except MemoryError as error:
        raise RuntimeError(f"out of memory in forward-backward: {error}") from error
    return block[-block.data_ptr() % 64 :][: size * like.itemsize].view(like.dtype)  # On a cache line.


def _frame_gradient(problem: _Problem, posteriors: Tensor, factors: Tensor, shape: torch.Size) -> Tensor:
    out, num_rows = _fresh(posteriors, shape.numel()), shape[0] * shape[1]
    launch(
        f"SpreadPosteriors<{C_NAMES[out.dtype]}>",
        out.device,
        min(num_rows, teams_for(len(out) // 4, out.device) + 1),
        batch=problem.batch,
        column_splits=problem.graphs.arguments["column_splits"],
        column_keys=problem.graphs.arguments["column_keys"],
        posteriors=posteriors,
        factors=factors,
        num_rows=num_rows,
        out=out,
    )
    return out.view(shape)


def _arc_gradient(problem: _Problem, arc_counts: Tensor, factors: Tensor) -> Tensor:
    arcs = problem.graphs.sizes[:, 1]
    if len(arcs) == 1:
        return (factors[:, None] * arc_counts.view(len(factors), int(arcs))).sum(0)
    return arc_counts * factors.repeat_interleave(arcs.to(factors.device), output_size=len(arc_counts))
