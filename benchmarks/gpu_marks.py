"""The sizes at which other systems publish GPU figures, each beside its mark. `make gpu-check` runs this.

python benchmarks/gpu_marks.py [--device cpu] [name ...]
"""

import argparse
import importlib.util

import sized
import torch
from sized import seconds
from workloads import SPEECH


def decode(device):
    clips = sized.speech(200)
    speed = sum(map(len, clips)) / sized.FRAMES_PER_SECOND / seconds(sized.decode(device, clips), device)
    return f"{speed:,.0f} times real time at batch 200; the mark is 25,000"


def ctc(device):
    ours, theirs = (seconds(sized.ctc(device, library=library), device) for library in ("fsa", "torch"))
    return f"{ours} s; the mark is PyTorch's {theirs} s"


def rnnt(device):
    ours = seconds(sized.full_rnnt(device), device)
    if importlib.util.find_spec("torchaudio") is None:
        return f"{ours} s; the mark is torchaudio's, which is not installed"
    return f"{ours} s; the mark is torchaudio's {seconds(sized.full_rnnt(device, library='torchaudio'), device)} s"


def denominator(device):
    if not (SPEECH / "wsj-denominator.fst.txt.gz").exists():
        return "not timed, since the WSJ graph is absent"
    return f"{seconds(sized.mmi(device, 128, 700), device, repeats=3)} s for 128 x 700 frames; the mark is 0.15 s"


def reductions(device):
    rows = sized.skewed_rows(device, 2_000_000)
    target = torch.empty_like(rows.values)

    def timed(operation):
        return seconds(lambda: [operation() for _ in range(20)][-1][0].item(), device)

    copying = timed(lambda: target.copy_(rows.values))  # It moves each byte twice, and a reduction once.
    shares = (f"{name} {copying / 2 / timed(getattr(rows, name)):.0%}" for name in ("sum", "max", "logsumexp"))
    return f"{', '.join(shares)} of copy bandwidth; the mark is 50%"


MARKS = {mark.__name__: mark for mark in (decode, ctc, rnnt, denominator, reductions)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=MARKS)
    parser.add_argument("--device", default="cuda")
    args = parser.parse_args()
    for name in args.names:
        print(f"{name}: {MARKS[name](args.device)}", flush=True)
