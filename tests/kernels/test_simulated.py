"""CUDA tests that every run of the suite makes, on the simulator. `make gpu-sim` makes them all."""

import re

import pytest

from gpu_sim import needs_simulator
from processes import ROOT, python


@needs_simulator
@pytest.mark.parametrize(
    "arguments",
    [
        pytest.param(["--gpu-sim=ptx", "tests/kernels/test_tour.py"], id="tour"),
        pytest.param(["--gpu-sim=cupy", "tests/kernels/test_speech.py"], id="speech"),
        pytest.param(["--gpu-sim=strict", "-m", "kernels", "tests"], id="strict"),
    ],
)
def test_kernels_are_right_and_free_of_faults(arguments):
    run = python("-m", "pytest", "-q", "-x", "-p", "no:cacheprovider", *arguments, cwd=ROOT, check=False)
    assert run.returncode == 0, run.stdout[-6000:] + run.stderr[-2000:]
    assert re.search(r"^gpu-sim: .* [1-9][\d,]* barriers", run.stdout, re.MULTILINE), "no device code ran"
