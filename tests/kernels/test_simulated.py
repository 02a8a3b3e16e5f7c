"""CUDA tests that every run of the suite makes, on the simulator. `make gpu-sim` makes them all."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from gpu_sim import needs_simulator
from processes import ROOT, python

RUNS = {
    "tour": ["--gpu-sim=ptx", "tests/kernels/test_tour.py"],
    "speech": ["--gpu-sim=cupy", "tests/kernels/test_speech.py"],
    "strict": ["--gpu-sim=strict", "-m", "kernels", "tests"],
}


@pytest.fixture(scope="module")
def runs(request):
    """Name -> a future of its process, for the selected tests. They run side by side, as each takes one core."""
    names = [item.callspec.params["name"] for item in request.session.items if item.path == request.path]
    command = ["-m", "pytest", "-q", "-x", "-p", "no:cacheprovider"]
    with ThreadPoolExecutor(len(RUNS)) as pool:
        yield {name: pool.submit(python, *command, *RUNS[name], cwd=ROOT, check=False) for name in names}


@needs_simulator
@pytest.mark.parametrize("name", RUNS)
def test_kernels_are_right_and_free_of_faults(runs, name):
    run = runs[name].result()
    assert run.returncode == 0, run.stdout[-6000:] + run.stderr[-2000:]
    assert re.search(r"^gpu-sim: .* [1-9][\d,]* barriers", run.stdout, re.MULTILINE), "no device code ran"
