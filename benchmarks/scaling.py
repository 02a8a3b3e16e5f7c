"""One thread against two, ten times the size, and the distance from this machine's limits, as Markdown tables."""

import math

import sized
import torch
import workloads
from sized import seconds

import fsa

CPU = "cpu"


def with_threads(threads, job):
    torch.set_num_threads(threads)
    return seconds(job, CPU, repeats=3)


def arcs_searched(graph, clips, beam=20.0, max_active=10_000):
    """The arcs that leave the states in a plain beam, which the real search widens a little."""
    splits, (_, dests, labels, _) = graph.arcs.row_splits(1), graph.arcs_as_tensor().long().t().contiguous()
    count = 0
    for frames in clips:
        states, scores = torch.zeros(1, dtype=torch.int64), torch.zeros(1)
        for frame in torch.nn.functional.pad(frames, (0, 1), value=-math.inf):  # The label -1 reads the padding.
            arcs = fsa.ragged.arange(splits[states], splits[states + 1])
            count, taken = count + arcs.numel(), arcs.values.long()
            arriving = scores[arcs.row_ids()] + graph.scores[taken] + frame[labels[taken]]
            near = arriving >= arriving.max() - beam
            states, merged = dests[taken[near]].unique(return_inverse=True)
            scores = torch.full((len(states),), -math.inf).scatter_reduce_(0, merged, arriving[near], "amax")
            scores, best = scores.topk(min(max_active, len(scores)))
            states = states[best]
    return count


def limits():
    """Seconds, on two threads: to move a byte, to read one entry of a table in cache, and to multiply and add."""
    torch.set_num_threads(2)
    source, target = torch.ones(1 << 26), torch.ones(1 << 26)
    table, indexes, matrix = source[: 1 << 12], torch.randint(1 << 12, (1 << 26,)), torch.ones(2048, 2048)
    return {
        "bytes": seconds(lambda: target.copy_(source), CPU) / (2 * source.nbytes),
        "arcs read": seconds(lambda: torch.take(table, indexes, out=target), CPU) / len(indexes),
        "multiply-adds": seconds(lambda: matrix @ matrix, CPU) / len(matrix) ** 3,
    }


def main():
    clips, graph, rows = sized.speech(50), workloads.denominator(fsa, CPU), sized.skewed_rows(CPU)
    lattice_arcs = (
        4
        * fsa.intersect_dense(graph, fsa.DenseFsaVec(torch.zeros(1, 100, 85), workloads.segments([100])), 1e3).num_arcs
    )
    searched, cost_of = arcs_searched(sized.decoding_graph(CPU), clips), limits()
    # Name -> the job at a scale, what grows, and the least that it must do.
    cases = {
        "decode": (lambda n: sized.decode(CPU, sized.speech(50, n)), "frames", searched, "arcs read"),
        "ctc": (lambda n: sized.ctc(CPU, batch=32 * n), "batch", 2 * 4 * 32 * 500 * 500, "bytes"),
        "mmi": (lambda n: sized.mmi(CPU, frames=100 * n), "frames", 2 * 16 * 100 * graph.num_arcs, "multiply-adds"),
        "lattice": (lambda n: sized.lattice(CPU, frames=100 * n), "frames", 4 * 6 * lattice_arcs, "bytes"),
        "rnnt": (lambda n: sized.pruned_rnnt(CPU, batch=16 * n), "batch", 4 * 16 * 400 * 500 * (2 + 4 * 5), "bytes"),
        "ragged": (lambda n: sized.ragged(CPU, 200_000 * n), "rows", 13 * rows.values.nbytes, "bytes"),
    }
    print("Billions a second:", ", ".join(f"{1e-9 / cost:.3g} {unit}" for unit, cost in cost_of.items()), "\n")
    print("| Workload | Two threads | One thread | Ten times the size | Least work | Times the limit |")
    print("| --- " * 6 + "|")
    for name, (job_at, grown, work, unit) in cases.items():
        one, two, larger = with_threads(1, job_at(1)), with_threads(2, job_at(1)), with_threads(2, job_at(10))
        cells = [f"{two:.3g} s", f"x {one / two:.1f}", f"x {larger / two:.1f} ({grown})", f"{work / 1e6:.0f} M {unit}"]
        print(f"| `{name}` |", " | ".join(cells), f"| {two / (work * cost_of[unit]):.1f} |", flush=True)


if __name__ == "__main__":
    main()
