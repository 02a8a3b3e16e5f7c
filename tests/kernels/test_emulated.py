"""The kernel tests again, on teams of real threads under ThreadSanitizer."""

import os
import platform
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="preloads GCC's sanitizer runtime")


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    folder = tmp_path_factory.mktemp("emulated")
    compiler = ["g++", "-std=c++17", "-O1", "-g1", "-fsanitize=thread", "-ffp-contract=off", "-fPIC", "-DFSA_EMULATED"]

    def compiled(source):
        subprocess.run([*compiler, f"-I{ROOT / 'cuda'}", "-c", source, "-o", folder / f"{source.stem}.o"], check=True)
        return folder / f"{source.stem}.o"

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        objects = list(pool.map(compiled, [*ROOT.glob("cuda/units/*.cc"), ROOT / "tests/kernels/emulated.cc"]))
    subprocess.run([*compiler, "-shared", *objects, "-o", path := folder / "emulated.so"], check=True)
    return str(path)


def sanitized(*arguments):
    runtime = subprocess.check_output(["g++", "-print-file-name=libtsan.so"], text=True).strip()
    settings = [f"LD_PRELOAD={runtime}", "TSAN_OPTIONS=halt_on_error=1", "OMP_NUM_THREADS=1", "OPENBLAS_NUM_THREADS=1"]
    # The runtime needs addresses that randomization may otherwise take.
    command = ["setarch", platform.machine(), "-R", "env", *settings, sys.executable, *arguments]
    return subprocess.run(command, cwd=ROOT, env=os.environ, capture_output=True, text=True, timeout=600)


@pytest.mark.parametrize("barrier", [0, 1])
def test_a_missing_barrier_is_reported(library, barrier):
    run = sanitized(
        "-c", f"import ctypes; ctypes.CDLL({library!r}).launch(b'PlantedRace', bytes([{barrier}, 0, 0, 0]), 1, 1)"
    )
    assert ("data race" in run.stderr) == (run.returncode != 0) == (not barrier), run.stderr


def test_kernels_are_right_and_free_of_races(library):
    options = ["-q", "-x", "-s", "-p", "no:cacheprovider", "--device=cpu", f"--emulated={library}"]
    run = sanitized("-m", "pytest", *options, "-m", "kernels", "tests")
    assert run.returncode == 0, run.stdout[-4000:] + run.stderr[:6000]
