"""Runs the k2 code of icefall, SpeechBrain and NeMo under k2 and under `compat/`, and compares. `make recipes`.

Each stage runs in a process of its own, on one thread. Files, logs and the toolkits' packages are kept in .recipes.
k2's side of a stage runs again only when the scripts or packages have changed; ours runs whenever the stage is chosen.
PEER_PYTHON names a Python that has k2, as for `make bench`. FSA_SPEECH names the speech data, and ICEFALL a folder
with icefall's package and its LibriSpeech scripts in `local`.
"""

import argparse
import hashlib
import json
import os
import subprocess
import sys
from pathlib import Path

from places import HERE, ICEFALL, ROOT, SPEECH, WORK
from verdicts import verdict

sys.path.append(str(ROOT))
from benchmarks.compare import peer_python

# Stage -> (its module and function, the stages whose files it reads).
STAGES = {
    "prepare": ("icefall_graphs.prepare", []),
    "compile-chars": ("icefall_graphs.compile_chars", ["prepare"]),
    "compile-pieces": ("icefall_graphs.compile_pieces", ["prepare"]),
    "decode-chars": ("icefall_decoding.chars", ["compile-chars"]),
    "decode-pieces": ("icefall_decoding.pieces", ["compile-pieces"]),
    "lattices": ("lattice_arcs.run", ["compile-chars", "compile-pieces"]),
    "decode-ctc": ("icefall_decoding.without_lexicon", []),
    "train": ("icefall_training.losses", ["prepare"]),
    "fast-beam-search": ("icefall_transducer.graph_searches", ["compile-pieces"]),
    "beam-search": ("icefall_transducer.list_searches", []),
    "speechbrain": ("speechbrain_k2.run", []),
    "nemo": ("nemo_k2.run", ["compile-chars"]),
}
# Installed without their dependencies, some of which would bring another torch. The word pieces, and every
# figure that rests on them, change with sentencepiece's version.
PACKAGES = """speechbrain==1.1.2 lhotse==1.33.0 absl-py antlr4-python3-runtime==4.9.3 audioread certifi cffi
    charset-normalizer click cytoolz idna intervaltree jiwer kaldialign kaldifst kaldilm omegaconf protobuf pycparser
    pypinyin pyyaml rapidfuzz requests sentencepiece==0.2.2 six sortedcontainers soundfile tabulate tensorboard toolz
    tqdm urllib3"""
# It asks for a newer Python than k2's wheel has, but its k2 code runs there.
NEMO = "nemo_toolkit==2.0.0"


def digest(*texts: str) -> str:
    return hashlib.sha256("\0".join(texts).encode()).hexdigest()


def source(module: str) -> str:
    return (HERE / f"{module}.py").read_text()


class Side:
    """One library, with its Python and its folder."""

    def __init__(self, name: str, python: str, paths: list[Path]) -> None:
        self.name, self.python, self.folder = name, python, WORK / name
        self.packages = WORK / "packages" / name
        paths = [*paths, self.packages, ICEFALL, ICEFALL / "local"]
        self.environment = {
            **os.environ,
            "PYTHONPATH": os.pathsep.join(map(str, paths)),
            "PYTHONPYCACHEPREFIX": str(WORK / "bytecode"),  # icefall's folder is not ours to write in.
            "OMP_NUM_THREADS": "1",
        }
        self.folder.mkdir(parents=True, exist_ok=True)

    def install(self) -> None:
        stamp, key = self.packages / "installed", digest(PACKAGES, NEMO, self.python)
        if stamp.exists() and stamp.read_text() == key:
            return
        pip = [self.python, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile", "--upgrade"]
        for names in (PACKAGES.split(), ["--ignore-requires-python", NEMO]):
            subprocess.run([*pip, "--target", self.packages, *names], check=True)
        stamp.write_text(key)

    def call(self, stage: str, function: str, key: str, again: bool = False) -> dict[str, dict]:
        """The measures of a function: those on file if they were made under this key, or else new ones."""
        results, stamp, log = (self.folder / f"{stage}.{suffix}" for suffix in ("json", "key", "log"))
        if again or not stamp.exists() or stamp.read_text() != key:
            print(f"{stage}: running under {self.name}", file=sys.stderr)
            stamp.unlink(missing_ok=True)
            with log.open("w") as output:
                command = [self.python, HERE / "run_stage.py", function, results]
                ended = subprocess.run(command, cwd=self.folder, env=self.environment, stdout=output, stderr=output)
            if ended.returncode:
                raise ChildProcessError(f"{stage} failed under {self.name}; see {log}")
            stamp.write_text(key)
        return json.loads(results.read_text())

    def run(self, stage: str, again: bool = False) -> dict[str, dict]:
        function, needs = STAGES[stage]
        for earlier in needs:
            self.run(earlier)
        return self.call(stage, function, stages_key(), again)


def stages_key() -> str:
    """Of all that a stage may run."""
    modules = sorted(path.stem for path in HERE.glob("*.py") if path.stem not in ("compare", "verdicts"))
    return digest(PACKAGES, NEMO, *map(source, modules))


def print_rows(stage: str, theirs: dict[str, dict], ours: dict[str, dict]) -> list[bool]:
    """Prints a row for each measure, and returns whether each agrees."""
    agreed = []
    for name in {**theirs, **ours}:
        if name in theirs and name in ours:
            agrees, *cells = verdict(theirs[name], ours[name])
            cells += [
                "" if side[name]["seconds"] is None else f"{side[name]['seconds']:.2f}" for side in (theirs, ours)
            ]
        else:
            agrees, cells = False, ["", "", "only one side measured it", "", ""]
        print("|", " | ".join([stage, name, *cells, "yes" if agrees else "NO"]), "|", flush=True)
        agreed.append(agrees)
    return agreed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("stages", nargs="*", help=f"any of {', '.join(STAGES)} (default: all)")
    parser.add_argument("--again", choices=["fsa", "both", "neither"], default="fsa", help="whose results to renew")
    args = parser.parse_args()
    if unknown := set(args.stages) - set(STAGES):
        parser.error(f"there is no stage {', '.join(sorted(unknown))}; choose from {', '.join(STAGES)}")
    for variable, path in (("FSA_SPEECH", SPEECH / "emissions.npz"), ("ICEFALL", ICEFALL / "local/compile_hlg.py")):
        if not path.exists():
            parser.error(f"{path} is missing; set {variable}")
    k2, fsa = Side("k2", os.path.abspath(peer_python()), []), Side("fsa", sys.executable, [ROOT, ROOT / "compat"])
    k2.install()
    fsa.install()
    fsa.call("inputs", "inputs.make", digest(PACKAGES, source("inputs")))
    print("| Stage | Measure | k2 | ragged-fsa | Difference | k2, CPU s | ragged-fsa, CPU s | Agrees |")
    print("| --- " * 8 + "|")
    agreed = []
    for stage in (stage for stage in STAGES if stage in args.stages or not args.stages):
        try:
            agreed += print_rows(stage, k2.run(stage, args.again == "both"), fsa.run(stage, args.again != "neither"))
        except ChildProcessError as error:
            print(error, file=sys.stderr)
            agreed.append(False)
    print(f"\n{sum(agreed)} of {len(agreed)} measures agree")
    return int(not all(agreed))


if __name__ == "__main__":
    sys.exit(main())
