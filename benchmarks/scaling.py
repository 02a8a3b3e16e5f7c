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
    """Seconds, on two threads, to read or write a byte in order, and to read one entry of a table in cache."""
    torch.set_num_threads(2)
    source, target = torch.ones(1 << 26), torch.ones(1 << 26)
    per_byte = seconds(lambda: target.copy_(source), CPU) / (2 * source.nbytes)
    table, indexes = source[: 1 << 12], torch.randint(1 << 12, (1 << 26,))
    return per_byte, seconds(lambda: torch.take(table, indexes, out=target), CPU) / len(indexes)


def main():
    clips, graph, rows = sized.speech(50), workloads.denominator(fsa, CPU), sized.skewed_rows(CPU)
    lattice_arcs = (
        4
        * fsa.intersect_dense(graph, fsa.DenseFsaVec(torch.zeros(1, 100, 85), workloads.segments([100])), 1e3).num_arcs
    )
    per_byte, per_read = limits()
    # Name -> the job at a scale, what grows, and the least that it must do: bytes moved, or arcs visited.
    cases = {
        "decode": (
            lambda n: sized.decode(CPU, sized.speech(50, n)),
            "frames",
            0,
            arcs_searched(sized.decoding_graph(CPU), clips),
        ),
        "ctc": (lambda n: sized.ctc(CPU, batch=32 * n), "batch", 2 * 4 * 32 * 500 * 500, 0),
        "mmi": (lambda n: sized.mmi(CPU, frames=100 * n), "frames", 0, 2 * 16 * 100 * graph.num_arcs),
        "lattice": (lambda n: sized.lattice(CPU, frames=100 * n), "frames", 4 * 6 * lattice_arcs, 0),
        "rnnt": (lambda n: sized.pruned_rnnt(CPU, batch=16 * n), "batch", 4 * 16 * 400 * 500 * (2 + 4 * 5), 0),
        "ragged": (lambda n: sized.ragged(CPU, 200_000 * n), "rows", 13 * rows.values.nbytes, 0),
    }
    print(
        f"Copying moves {1e-9 / per_byte:.1f} GB/s, and a read from a table in cache takes {per_read * 1e9:.2f} ns.\n"
    )
    print("| Workload | Two threads | One thread | Ten times the size | Least work | Times the limit |")
    print("| --- " * 6 + "|")
    for name, (job_at, grown, size, arcs) in cases.items():
        one, two, larger = with_threads(1, job_at(1)), with_threads(2, job_at(1)), with_threads(2, job_at(10))
        work = f"{arcs / 1e6:,.0f} million arcs" if arcs else f"{size / 1e6:,.0f} MB"
        cells = [f"{two:.3g} s", f"x {one / two:.1f}", f"x {larger / two:.1f} ({grown})", work]
        print(f"| `{name}` |", " | ".join(cells), f"| {two / (size * per_byte + arcs * per_read):.1f} |", flush=True)


if __name__ == "__main__":
    main()
