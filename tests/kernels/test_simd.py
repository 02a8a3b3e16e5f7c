import ctypes
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).resolve().parents[2]

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="compiles with GCC")


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("simd") / "simd.so"
    flags = ["-std=c++17", "-O2", "-ffp-contract=off", "-fno-trapping-math", "-fopenmp-simd"]
    flags += ["-fno-gnu-unique", "-shared", "-fPIC", f"-I{ROOT / 'cuda'}"]
    subprocess.run(["g++", *flags, ROOT / "tests/kernels/simd.cc", "-o", path], check=True)
    return path


@pytest.mark.parametrize("instructions", ["default", "avx2", "avx512"])
def test_exp_and_log_are_within_two_units_in_the_last_place(library, instructions, monkeypatch, tmp_path):
    monkeypatch.setenv("ATEN_CPU_CAPABILITY", instructions)
    fresh = ctypes.CDLL(shutil.copy(library, tmp_path))  # A library chooses once.
    spread = np.arange(0, 2**32, 4099).astype(np.uint32).view(np.float32)
    x = np.concatenate([spread, np.float32([0, -0.0, 1, np.inf, -np.inf, np.nan, 88.72, 88.73, -87.33, 1e-45])])
    exps, logs = np.empty_like(x), np.empty_like(x)
    fresh.exp_and_log(x.ctypes, exps.ctypes, logs.ctypes, len(x))
    with np.errstate(all="ignore"):
        for found, function in ((exps, np.exp), (logs, np.log)):
            expected = function(x.astype(np.float64)).astype(np.float32)
            np.testing.assert_allclose(found, expected, rtol=2 * 2.0**-23, atol=1.2e-38)
    assert (exps[x == 0] == 1).all() and (exps[x == -np.inf] == 0).all()
