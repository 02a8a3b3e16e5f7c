"""Runs each workload here and in its peer, back to back, and prints the ratios. `make bench` runs this.

The peers get an environment of their own in .peers, made with PEER_BASE_PYTHON (default python3.9, which k2's
wheel needs). PEER_PYTHON names one that exists already. FSA_BIG_LM names the ARPA file of a large model, for `lm`;
without it, `bench/big_lm/make` beside the speech data writes one, once, which takes six minutes and 1.6 GB.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).resolve().parent
PEERS = ["k2==1.23.4", "numpy<2", "kaldi-decoder", "kaldifst", "pyctcdecode", "kenlm", "flashlight-text"]


class Row(NamedTuple):
    workload: str
    peer: str
    speed: float | None = None  # The target: at least this many times as fast,
    memory: float | None = None  # in at most this share of the peer's memory.
    lm: str = "en-20k"


# The peer goes first, so that `decode` gives every library the graph that k2 compiles.
ROWS = [
    Row("decode", "k2", 6, 0.5),
    Row("decode", "kaldi"),
    Row("decode", "k2", 6, 0.5, "en-72k"),
    Row("decode", "kaldi", lm="en-72k"),
    Row("ctc", "torch_ctc", 2, 1.5),
    Row("ctc", "k2"),
    Row("mmi", "k2", 150, 0.05),
    Row("lattice", "k2", 5, 0.7),
    Row("rnnt", "k2", 5, 0.25),
    Row("ragged", "k2", 4, 1),
    Row("hlg", "k2", 2.5, 1),
    Row("hlg", "openfst"),
    Row("hlg", "k2", 2.5, 1, "en-72k"),
    Row("hlg", "openfst", lm="en-72k"),
    Row("compile", "k2", 3, None, "en-72k"),
]
# For each model of `lm`: the highest WER, and the most memory, as a share of pyctcdecode's and then megabytes more.
LM_TARGETS = {"en-20k": (10.7, 1, 30), "en-72k": (10.6, 1, 0), "big": (10.9, 0.7, 0)}


def peer_python() -> str:
    folder = HERE.parent / ".peers"
    mark = folder / "installed"
    if "PEER_PYTHON" not in os.environ and not (mark.exists() and mark.read_text().split() == PEERS):
        base = os.environ.get("PEER_BASE_PYTHON", "python3.9")
        if not shutil.which(base) or subprocess.run([base, "-m", "venv", folder]).returncode:
            sys.exit(f"{base} did not run; set PEER_BASE_PYTHON to a Python 3.9")
        subprocess.run([folder / "bin/pip", "install", "--quiet", *PEERS], check=True)
        mark.write_text(" ".join(PEERS))
    return os.environ.get("PEER_PYTHON", str(folder / "bin/python"))


def whole_compile(lm: str, threads: int) -> dict:
    """`fsa compile`, from starting Python to the saved file, and all the memory that it had."""
    from workloads import SPEECH

    with tempfile.TemporaryDirectory() as folder:
        files = ["--tokens", SPEECH / "tokens.txt", "--lm", SPEECH / f"{lm}.arpa.gz", "-o", f"{folder}/graph.pt"]
        environment, start = {**os.environ, "OMP_NUM_THREADS": str(threads)}, time.perf_counter()
        process = subprocess.Popen(
            [sys.executable, "-m", "fsa", "compile", *files], env=environment, stderr=subprocess.DEVNULL
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
    if status:
        sys.exit("fsa compile failed")
    return {"seconds": seconds, "peak_mb": round(usage.ru_maxrss / 1024), "check": None}


class Runner:
    def __init__(self, threads: int) -> None:
        self.threads, self.peer = threads, peer_python()
        self.results: dict[tuple[str, ...], dict] = {}

    def run(self, workload: str, library: str, lm: str) -> dict:
        workload = "hlg" if (workload, library) == ("compile", "k2") else workload
        if (workload, library, lm) not in self.results:
            self.results[workload, library, lm] = self._measure(workload, library, lm)
        return self.results[workload, library, lm]

    def _measure(self, workload: str, library: str, lm: str) -> dict:
        if workload == "compile":
            return whole_compile(lm, self.threads)
        is_slow = (workload, lm) == ("hlg", "en-72k") or (workload, library) == ("mmi", "k2")
        options = ["--lm", lm, "--threads", str(self.threads), "--repeats", "1" if is_slow else "5"]
        if library == "kaldi":
            subprocess.run([sys.executable, HERE / "peers.py", "export", *options], check=True)
        command = {
            "fsa": [sys.executable, HERE / "workloads.py", workload],
            "torch_ctc": [sys.executable, HERE / "workloads.py", "torch_ctc"],
            "k2": [self.peer, HERE / "workloads.py", "--lib", "k2", workload],
            "kaldi": [self.peer, HERE / "peers.py", "kaldi"],
            "openfst": [sys.executable, HERE / "peers.py", "openfst"],
        }[library]
        return json.loads(subprocess.check_output([*command, *options], text=True).splitlines()[-1])


def shown(result: dict) -> str:
    return f"{result['seconds']:.3g} s" + ("" if result["peak_mb"] is None else f", {result['peak_mb']:,} MB")


def against(value: float, target: float | None, is_floor: bool) -> str:
    missed = target is not None and (value < target if is_floor else value > target)
    return f"{value:.3g}" + ("" if target is None else f" ({'MISSES ' if missed else ''}{target:g})")


def print_workloads(runner: Runner, rows: list[Row]) -> None:
    print("| Workload | ragged-fsa | Peer | | Times as fast (target) | Share of its memory (target) | Check values |")
    print("| --- " * 7 + "|")
    for row in rows:
        if row.peer == "openfst" and not shutil.which("fstcompile"):
            print("OpenFst's programs are not installed, so it is left out", file=sys.stderr)
            continue
        theirs, ours = (runner.run(row.workload, library, row.lm) for library in (row.peer, "fsa"))
        speed = against(theirs["seconds"] / ours["seconds"], row.speed, is_floor=True)
        memory = against(ours["peak_mb"] / theirs["peak_mb"], row.memory, is_floor=False) if theirs["peak_mb"] else ""
        checks = " and ".join(map(str, dict.fromkeys([ours["check"], theirs["check"]]))) if ours["check"] else ""
        name = f"`{row.workload}`" + (f", {row.lm}" if row.workload in ("decode", "hlg", "compile") else "")
        print("|", " | ".join([name, shown(ours), row.peer, shown(theirs), speed, memory, checks]), "|", flush=True)


def decoded(python: str, *arguments: str | Path) -> dict:
    """The peers' own progress bars are hidden, unless they fail."""
    run = subprocess.run([python, HERE / "decoders.py", *arguments], text=True, capture_output=True)
    if run.returncode:
        sys.exit(run.stderr)
    return json.loads(run.stdout.splitlines()[-1])


def big_model() -> Path | None:
    from workloads import CACHE, SPEECH

    if "FSA_BIG_LM" in os.environ:
        return Path(os.environ["FSA_BIG_LM"])
    maker, folder = SPEECH.parent / "bench/big_lm/make", CACHE / "big-lm"
    if not (folder / "made").exists():
        if not maker.exists():
            return None
        print(f"making the large model in {folder}", file=sys.stderr)
        subprocess.run(["bash", maker, folder, sys.executable], check=True)
        (folder / "made").touch()
    return folder / "big.arpa"


def print_decoders(peer: str) -> None:
    """`Decoder.from_lm` on our own file of each model, and the peers on its ARPA file."""
    from workloads import SPEECH

    print(
        "\n| Model | ragged-fsa | pyctcdecode | flashlight | WER | Times as fast | One at a time | Memory | Loading |"
    )
    print("| --- " * 9 + "|")
    for name, (most_wer, memory_share, spare_mb) in LM_TARGETS.items():
        if not (arpa := big_model() if name == "big" else SPEECH / f"{name}.arpa.gz"):
            print("FSA_BIG_LM is not set, so the large model is left out", file=sys.stderr)
            continue
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run([sys.executable, "-m", "fsa", "lm", "convert", arpa, "-o", f"{folder}/model.lm"], check=True)
            peers = [decoded(peer, library, arpa) for library in ("pyctcdecode", "flashlight")]
            ours, singly = (
                decoded(sys.executable, "fsa", f"{folder}/model.lm", *more) for more in ([], ["--one-at-a-time"])
            )
        fastest = min(each["seconds"] for each in peers)
        cells = [
            *(f"{shown(each)}, WER {each['wer']}" for each in (ours, *peers)),
            against(ours["wer"], most_wer, is_floor=False),
            against(fastest / ours["seconds"], 8, is_floor=True),
            against(fastest / singly["seconds"], 4, is_floor=True),
            against(ours["peak_mb"], round(memory_share * peers[0]["peak_mb"] + spare_mb), is_floor=False) + " MB",
            against(ours["load_seconds"], 0.5, is_floor=False) + " s",
        ]
        print("|", " | ".join([name, *cells]), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "names", nargs="*", help="the workloads to run, and `lm` (default: all, which takes ten minutes)"
    )
    parser.add_argument("--threads", type=int, default=2)
    args = parser.parse_args()
    runner = Runner(args.threads)
    if rows := [row for row in ROWS if row.workload in args.names or not args.names]:
        print_workloads(runner, rows)
    if "lm" in args.names or not args.names:
        print_decoders(runner.peer)


if __name__ == "__main__":
    main()
