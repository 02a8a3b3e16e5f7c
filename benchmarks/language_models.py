"""Converting, training and opening a large language model, beside KenLM's programs where they are on the PATH.

python benchmarks/language_models.py lm.arpa corpus.txt [--only convert train share]

Each job is a whole process, imports included. Times are processor seconds, and memory is the peak resident size.
"""

import argparse
import multiprocessing
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

FSA_LM = [sys.executable, "-m", "fsa", "lm"]
PROCESSES = 10


def measure(name, command, output):
    if not shutil.which(command[0]):
        print(f"| {name} | {command[0]} is not on the PATH | | |")
        return
    process = subprocess.Popen(command, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"failed: {' '.join(map(str, command))}")
    seconds, size = usage.ru_utime + usage.ru_stime, output.stat().st_size
    print(f"| {name} | {seconds:.1f} s | {usage.ru_maxrss * 1024 / 1e6:,.0f} MB | {size / 1e6:,.0f} MB |", flush=True)


def convert(args, output):
    measure("`fsa lm convert`", [*FSA_LM, "convert", args.arpa, "-o", output], output)
    measure("KenLM's `build_binary`", ["build_binary", args.arpa, output], output)


def train(args, output):
    measure("`fsa lm train --order 4`", [*FSA_LM, "train", args.corpus, "--order", "4", "-o", output], output)
    options = ["-o", "4", "-S", "2G", "-T", output.parent, "--discount_fallback"]
    measure("KenLM's `lmplz -S 2G`, to ARPA", ["lmplz", *options, "--text", args.corpus, "--arpa", output], output)


def _share_of_memory():
    """In bytes, with each shared page divided among the processes that map it."""
    return 1024 * int(re.search(r"^Pss:\s+(\d+)", Path("/proc/self/smaps_rollup").read_text(), re.MULTILINE)[1])


def _use_whole_model(path, barrier, results):
    import torch

    import fsa

    torch.set_num_threads(1)
    barrier.wait()
    before, start = _share_of_memory(), time.process_time()
    lm = fsa.load_lm(path)
    lm.score(["the"])
    seconds = time.process_time() - start
    for array in lm._layout.arrays().values():
        array[::256].sum()  # Touches every page.
    barrier.wait()
    results.put((seconds, _share_of_memory() - before))
    barrier.wait()


def share(args, output):
    subprocess.run([*FSA_LM, "convert", args.arpa, "-o", output], check=True, stderr=subprocess.DEVNULL)
    context = multiprocessing.get_context("spawn")
    barrier, results = context.Barrier(PROCESSES), context.Queue()
    workers = [context.Process(target=_use_whole_model, args=(output, barrier, results)) for _ in range(PROCESSES)]
    for worker in workers:
        worker.start()
    seconds, sizes = zip(*(results.get(timeout=1200) for _ in workers))
    for worker in workers:
        worker.join()
    name = f"{PROCESSES} processes open it, score a sentence, and then touch every page"
    print(f"| {name} | {max(seconds):.2f} s to the score | {sum(sizes) / 1e6:,.0f} MB added in all | |")


def main():
    jobs = {job.__name__: job for job in (convert, train, share)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("arpa")
    parser.add_argument("corpus")
    parser.add_argument("--only", nargs="+", choices=jobs, default=list(jobs))
    args = parser.parse_args()
    print("| Job | Time | Memory | File |\n| --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as folder:
        for name in args.only:
            jobs[name](args, Path(folder, "model"))


if __name__ == "__main__":
    main()
