"""Runs the same seeded cases under k2 and under `compat/`, and counts the results that agree.

    python scripts/k2_comparison/compare.py /path/to/k2env/bin/python [name ...]

It also runs under that Python, which may be as old as 3.9.
"""

import json
import math
import multiprocessing
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SEEDS = int(os.environ.get("SEEDS", 100))
FAILED = "failed"


def all_cases():
    import cases
    import loss_cases

    return {**cases.CASES, **loss_cases.CASES}


def record(name, seed):
    import torch
    from cases import plain

    torch.manual_seed(seed)
    try:
        return plain(all_cases()[name](random.Random(seed)))
    except Exception as error:
        return {FAILED: repr(error)[:200]}


def record_all(path, names):
    """Each case runs in a forked process, since k2 may abort."""
    import torch

    torch.set_num_threads(1)
    all_cases()  # Imported once, before the forks.
    results = {}
    for name in names or all_cases():
        results[name] = []
        while len(results[name]) < SEEDS:
            receiver, sender = multiprocessing.Pipe(duplex=False)
            if os.fork() == 0:
                for seed in range(len(results[name]), SEEDS):
                    sender.send(record(name, seed))
                os._exit(0)
            sender.close()
            try:
                while len(results[name]) < SEEDS:
                    results[name].append(receiver.recv())
            except EOFError:
                results[name].append({FAILED: "crashed"})
            os.wait()
    Path(path).write_text(json.dumps(results))


def agree(a, b):
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(agree(a[key], b[key]) for key in a)
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(map(agree, a, b))
    if isinstance(a, float) and isinstance(b, float):
        return math.isclose(a, b, rel_tol=2e-4, abs_tol=2e-4) or (math.isnan(a) and math.isnan(b))
    return a == b


def main(k2_python, *names):
    results = []
    for python, path in ((k2_python, ""), (sys.executable, f"{ROOT}{os.pathsep}{ROOT / 'compat'}")):
        with tempfile.NamedTemporaryFile("r") as file:
            command = [python, __file__, "--record", file.name, *names]
            noise = None if path else subprocess.DEVNULL  # k2 prints a stack trace with each error.
            subprocess.run(command, env={**os.environ, "PYTHONPATH": path}, stdout=noise, stderr=noise, check=True)
            results.append(json.load(file))
    compared = differing = 0
    for name, expected in results[0].items():
        pairs = [(i, *pair) for i, pair in enumerate(zip(expected, results[1][name]))]
        pairs = [pair for pair in pairs if not (isinstance(pair[1], dict) and FAILED in pair[1])]
        different = [pair for pair in pairs if not agree(*pair[1:])]
        compared, differing = compared + len(pairs), differing + len(different)
        if different or len(pairs) < SEEDS:
            print(f"{name}: k2 answered {len(pairs)} of {SEEDS}, and {len(different)} differ")
        if different:
            print("  seed {}\n  k2   {}\n  ours {}".format(*min(different, key=lambda pair: len(str(pair)))))
    print(f"{len(results[0])} cases, {compared} results compared, {differing} differ")
    return int(differing > 0)


if __name__ == "__main__":
    sys.exit(record_all(sys.argv[2], sys.argv[3:]) if sys.argv[1] == "--record" else main(*sys.argv[1:]))
