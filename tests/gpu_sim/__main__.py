"""What one warm call of a job costs on the simulator, and whether its results equal the host's.

PYTHONPATH=tests python -m gpu_sim [--host] JOB[:SIZE,...] ...
"""

import argparse
import inspect
from unittest import mock

import torch
from torch import Tensor

from gpu_sim.costs import counting
from gpu_sim.jobs import JOBS
from gpu_sim.simulator import Launch, Simulator
from pretended_gpu import CPU, CUDA, pretended_gpu
from ragged.launch import gpu

CYCLES_PER_MICROSECOND = 1900


def _sizes_of(name: str) -> list[inspect.Parameter]:
    return list(inspect.signature(JOBS[name]).parameters.values())[1:]


def _request(text: str) -> tuple[str, list[int]]:
    """A job's name and all its sizes, from text such as "mmi:2,20"."""
    name, _, listed = text.partition(":")
    sizes = [int(size) for size in listed.split(",") if listed]
    if name not in JOBS or len(sizes) > len(_sizes_of(name)) or min(sizes, default=1) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a job with its sizes; --help lists them")
    return name, [*sizes, *(size.default for size in _sizes_of(name)[len(sizes) :])]


def _difference(found: Tensor, expected: Tensor) -> str:
    """The largest error, relative to the largest finite value."""
    if found.shape != expected.shape:
        return "DIFFERENT SHAPE"
    same = found == expected
    if same.all():
        return "equal"
    return f"{(found - expected)[~same].abs().max() / expected.where(expected.isfinite(), 0).abs().max():.1e}"


def _print_launches(launches: list[Launch], frames: int | None) -> None:
    """A row for each launch. Its counts and time are those of its slowest block."""
    print(f"  {'kernel':44}{'blocks':>7}{'barriers':>10}{'/frame':>8}{'L1 misses':>11}{'model us':>10}{'/frame':>8}")
    total = 0.0
    for kernel, stats in launches:
        slowest = stats[stats["cycles"].argmax()]
        barriers, time = slowest["barriers"], slowest["cycles"] / CYCLES_PER_MICROSECOND
        each = [f"{value / frames:.1f}" if frames else "-" for value in (barriers, time)]
        print(f"  {kernel:44}{len(stats):7}{barriers:10}{each[0]:>8}{slowest['misses']:11}{time:10.1f}{each[1]:>8}")
        total += time
    print(f"  modelled time in our kernels: {total / 1000:.3f} ms. AN UNCALIBRATED ESTIMATE, NOT A MEASUREMENT:")
    print("  it runs all of a launch's blocks at once, and leaves out DRAM, launches, waits and torch's kernels.")


def count(name: str, sizes: list[int], on_host: bool) -> None:
    expected = JOBS[name](CPU, *sizes).call()
    simulator = Simulator(races=False, order="forward", timed=True, optimized=True)
    with pretended_gpu():
        job = JOBS[name](CUDA, *sizes)
        job.call()  # The first call fills caches, such as a graph's properties.
        with mock.patch.object(gpu, "run", gpu.run if on_host else simulator.run), counting() as costs:
            found = job.call()
        found = [each.cpu() for each in found]
    print(f"{name}:{','.join(map(str, sizes))}{f' ({job.frames} frames)' if job.frames else ''}: {costs}")
    print("  results against the host's:", ", ".join(map(_difference, found, expected)))
    if on_host:
        print("  launches:", ", ".join(f"{kernel} x{times}" for kernel, times in costs.launches.items()))
    else:
        _print_launches(simulator.launches, job.frames)
    for place, times in costs.waits.items():
        print(f"  wait x{times}: {place}")
    if costs.torch_kernels:
        print("  torch's commonest:", ", ".join(f"{op} x{times}" for op, times in costs.torch_kernels.most_common(4)))
    print(flush=True)


def main() -> None:
    jobs = "\n".join(f"  {name}:{','.join(f'{x.name}={x.default}' for x in _sizes_of(name))}" for name in JOBS)
    parser = argparse.ArgumentParser(
        prog="python -m gpu_sim",
        description=__doc__,
        epilog=f"jobs, and their default sizes:\n{jobs}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("jobs", nargs="+", type=_request, metavar="JOB", help="such as decode, or mmi:2,20")
    parser.add_argument("--host", action="store_true", help="run host kernels: fast, but with no barriers or times")
    args = parser.parse_args()
    torch.set_num_threads(1)
    for name, sizes in args.jobs:
        count(name, sizes, args.host)


if __name__ == "__main__":
    main()
