"""scripts/gpu_check.sh, with stand-ins for its programs. A slip in it would otherwise show only on a GPU."""

import os
import re
import subprocess
import sys

import pytest

from fsa.cli.demo import DATA
from processes import ROOT, python

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the script uses GNU's tools")

STAGES = ["compile", "marks", "tests", "memcheck", "racecheck", "workloads"]
# Prints how it was called, and fails if that holds the text in $FAILING.
STAND_IN = """#!/bin/bash
call="${FSA_SHARD:-} $(basename "$0") $*"
echo "$call"
[[ $call != *"$FAILING"* ]]
"""


@pytest.fixture
def check(tmp_path):
    for name in ("python", "compute-sanitizer"):
        (tmp_path / name).write_text(STAND_IN)
        (tmp_path / name).chmod(0o755)

    def run(*stages, failing="nothing fails"):
        """The exit status, the stages that ran, and the last line."""
        settings = {"PYTHON": "python", "PATH": f"{tmp_path}:{os.environ['PATH']}", "FAILING": failing}
        command = ["bash", ROOT / "scripts/gpu_check.sh", "--logs", "my logs", *stages]
        done = subprocess.run(command, cwd=tmp_path, env=os.environ | settings, capture_output=True, text=True)
        lines = (done.stdout + done.stderr).splitlines()
        return done.returncode, re.findall(r"^== (\w+)$", done.stdout, re.MULTILINE), lines[-1]

    return run


def test_every_stage_and_shard_leaves_a_log_and_selects_cuda_tests(check, tmp_path):
    assert check()[:2] == (0, ["build", *STAGES])
    logs = {path.stem: path.read_text() for path in (tmp_path / "my logs").iterdir()}
    assert set(logs) == {"build", *STAGES, *(f"tests-{shard}" for shard in range(8))}
    assert [logs[f"tests-{shard}"].split()[0] for shard in range(8)] == [f"{shard}/8" for shard in range(8)]
    for name in ("tests-0", "memcheck"):
        arguments = logs[name].partition("-m pytest")[2].split()
        assert "[cuda" in python("-m", "pytest", "--collect-only", *arguments, cwd=ROOT).stdout


@pytest.mark.parametrize("stage", STAGES)
def test_a_stage_runs_alone(check, stage):
    assert check(stage)[:2] == (0, ["build", stage])


@pytest.mark.parametrize(("failing", "stage"), [("--warm", "compile"), ("gpu_marks", "marks"), ("3/8", "tests")])
def test_a_stage_that_fails_is_named_and_the_rest_still_run(check, failing, stage):
    status, stages, summary = check(failing=failing)
    assert (status, stages) == (1, ["build", *STAGES])
    assert summary.startswith(f"gpu-check failed: {stage}.")


def test_nothing_runs_after_a_failed_build_or_an_unknown_stage(check):
    assert check(failing="build_ext")[:2] == (1, ["build"])
    assert check("test")[:2] == (2, [])


def test_a_mark_survives_the_failure_of_another():
    marks = [ROOT / "benchmarks/gpu_marks.py", "--device", "nonsense", "ctc", "denominator"]
    run = python(*marks, check=False, FSA_SPEECH=str(DATA))
    assert run.returncode == 1
    assert re.fullmatch(r"ctc: FAILED.*\ndenominator: not timed.*\n", run.stdout)
