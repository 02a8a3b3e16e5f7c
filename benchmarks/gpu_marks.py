"""The sizes at which other systems publish GPU figures, each beside its mark. `make gpu-check` runs this.

python benchmarks/gpu_marks.py [--device cpu] [--limit SECONDS] [name ...]
"""

import argparse
import importlib.util
import multiprocessing
import sys

import sized
import torch
from sized import seconds
from workloads import SPEECH


def decode(device, compiled=True):
    clips = sized.speech(200)
    taken = seconds(sized.decode_to_text(device, clips, compiled=compiled), device)
    speed = sum(map(len, clips)) / sized.FRAMES_PER_SECOND / taken
    return f"{taken:.6f} s for 200 utterances to text, {speed:,.0f} times real time; the mark is 25,000"


def lm_decode(device):
    return decode(device, compiled=False)


def ctc(device):
    ours, theirs = (seconds(sized.ctc(device, library=library), device) for library in ("fsa", "torch"))
    return f"{ours:.6f} s; the mark is PyTorch's {theirs:.6f} s"


def rnnt(device):
    ours = seconds(sized.full_rnnt(device), device)
    if importlib.util.find_spec("torchaudio") is None:
        return f"{ours:.6f} s; the mark is torchaudio's, which is not installed"
    theirs = seconds(sized.full_rnnt(device, library="torchaudio"), device)
    return f"{ours:.6f} s; the mark is torchaudio's {theirs:.6f} s"


def denominator(device):
    if not (SPEECH / "wsj-denominator.fst.txt.gz").exists():
        return "not timed, since the WSJ graph is absent"
    return f"{seconds(sized.mmi(device, 128, 700), device, repeats=3):.6f} s for 128 x 700 frames; the mark is 0.15 s"


def reductions(device):
    rows = sized.skewed_rows(device, 2_000_000)
    target = torch.empty_like(rows.values)

    def timed(operation):
        return seconds(lambda: [operation() for _ in range(20)][-1][0].item(), device) / 20

    copying = timed(lambda: target.copy_(rows.values))  # It moves each byte twice, and a reduction once.
    times = {name: timed(getattr(rows, name)) for name in ("sum", "max", "logsumexp")}
    shares = (f"{name} {taken:.6f} s ({copying / 2 / taken:.0%})" for name, taken in times.items())
    return f"{', '.join(shares)}; the mark is 50% of copy bandwidth"


MARKS = {mark.__name__: mark for mark in (decode, lm_decode, ctc, rnnt, denominator, reductions)}


def print_mark(name, device):
    print(f"{name}: {MARKS[name](device)}", flush=True)


def succeeds(name, device, limit):
    """Each mark has a process of its own, since a fault on a GPU makes every later call in its process fail."""
    process = multiprocessing.get_context("spawn").Process(target=print_mark, args=(name, device), daemon=True)
    process.start()
    process.join(limit)
    if process.exitcode != 0:
        cause = f"it took over {limit:g} s" if process.is_alive() else f"its exit status was {process.exitcode}"
        print(f"{name}: FAILED, as {cause}", flush=True)
        process.kill()
        process.join()
    return process.exitcode == 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=MARKS, help=f"from: {', '.join(MARKS)}")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--limit", type=float, metavar="SECONDS", help="for each mark, with its set-up")
    args = parser.parse_args()
    if unknown := set(args.names) - set(MARKS):
        parser.error(f"there is no mark called {', '.join(sorted(unknown))}")
    failures = [name for name in args.names if not succeeds(name, args.device, args.limit)]
    sys.exit(1 if failures else 0)
