"""Time per element for rows of length 1, for one long row and for a skewed mix; and the time of tiny operations.

    python benchmarks/ragged_rows.py --lib ragged torch awkward
    k2env/bin/python benchmarks/ragged_rows.py --lib k2

Prints Markdown. Runs on Python 3.9 and later.
"""

import argparse
import importlib
import timeit

import numpy as np
import torch

LENGTHS = {
    "10^6 rows of 1": np.ones(10**6, dtype=np.int64),
    "1 row of 10^7": np.array([10**7]),
    "skewed": np.minimum(np.random.RandomState(2).zipf(1.7, 200_000) - 1, 5000),
}


def k2_style(library, splits, values):
    """The operations that k2 has, under its names."""
    module = importlib.import_module(library)
    splits, order = splits.int(), torch.arange(len(splits) - 2, -1, -1, dtype=torch.int32, device=values.device)
    shape = module.create_ragged_shape2(splits, None, len(values))
    rows = module.RaggedTensor(shape, values)
    jobs = {
        "sum": rows.sum,
        "max": rows.max,
        "argmax": rows.argmax,
        "logsumexp": rows.logsumexp,
        "index": lambda: rows.index(order, axis=0),
        "cat": lambda: module.cat([rows, rows], axis=1),
        "sort": lambda: rows.clone().sort_(),
        "create": lambda: module.RaggedTensor(module.create_ragged_shape2(splits, None, len(values)), values),
    }
    jobs["log_softmax"] = lambda: rows.normalize(use_log=True)
    return jobs if library == "k2.ragged" else {**jobs, "cumsum": rows.cumsum, "topk": lambda: rows.topk(2)}


def torch_jobs(splits, values):
    return {
        name: lambda name=name: torch.segment_reduce(values, name, offsets=splits, unsafe=True)
        for name in ("sum", "max")
    }


def awkward_jobs(splits, values):
    import awkward as ak

    rows = ak.Array(
        ak.contents.ListOffsetArray(ak.index.Index64(splits.numpy()), ak.contents.NumpyArray(values.numpy()))
    )
    jobs = {name: lambda name=name: getattr(ak, name)(rows, axis=1) for name in ("sum", "max", "argmax", "sort")}
    order = np.arange(len(rows))[::-1]
    return {**jobs, "index": lambda: ak.to_packed(rows[order]), "cat": lambda: ak.concatenate([rows, rows], axis=1)}


LIBRARIES = {
    "ragged": lambda *rows: k2_style("ragged", *rows),
    "k2": lambda *rows: k2_style("k2.ragged", *rows),
    "torch": torch_jobs,
    "awkward": awkward_jobs,
}


def seconds(job, device, calls=1, repeats=7):
    """The best of several runs, since noise only ever adds."""

    def run():
        for _ in range(calls):
            job()
        if device != "cpu":
            torch.cuda.synchronize()

    first = timeit.timeit(run, number=1)
    return min(timeit.repeat(run, number=1, repeat=repeats if first < 0.3 else 1)) / calls


def rows_of(lengths, device):
    values = np.random.RandomState(0).randn(lengths.sum()).astype(np.float32)
    return (torch.from_numpy(array).to(device) for array in (np.concatenate([[0], lengths.cumsum()]), values))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--lib", nargs="+", default=["ragged"], choices=LIBRARIES)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    print("Nanoseconds per element (and the speed as a share of copying the values); microseconds when tiny.\n")
    print("| Library | Operation |", " | ".join(LENGTHS), "| tiny |\n|" + " --- |" * (len(LENGTHS) + 3))
    for library in args.lib:
        cells = {}
        for lengths in LENGTHS.values():
            splits, values = rows_of(lengths, args.device)
            copy = seconds(lambda values=values, out=values.clone(): out.copy_(values), args.device)  # noqa: B008
            cells.setdefault("(copy)", []).append(f"{copy / len(values) * 1e9:.3g}")
            for name, job in LIBRARIES[library](splits, values).items():
                taken = seconds(job, args.device)
                cells.setdefault(name, []).append(f"{taken / len(values) * 1e9:.3g} ({copy / taken:.0%})")
        for name, job in LIBRARIES[library](*rows_of(np.array([3, 0, 5, 1, 4, 2, 4, 1]), args.device)).items():
            cells[name].append(f"{seconds(job, args.device, calls=200) * 1e6:.1f}")
        for name, row in cells.items():
            print(f"| {library} | {name} |", " | ".join(row), "|", flush=True)


if __name__ == "__main__":
    main()
