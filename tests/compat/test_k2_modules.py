"""Programs written for k2, each in a process of its own, since importing `k2` changes how torch saves files."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The distribution as it is built, so that a package left out of it shows."""
    folder = tmp_path_factory.mktemp("compat")
    shutil.copytree(ROOT / "compat", folder / "source")
    build = "from setuptools import setup; setup(script_args=['-q', 'build_py', '--build-lib', '../site'])"
    subprocess.run([sys.executable, "-c", build], cwd=folder / "source", check=True)
    return folder / "site"


@pytest.fixture
def python(installed, tmp_path):
    def run(*arguments):
        environment = {**os.environ, "PYTHONPATH": os.pathsep.join([str(installed), str(ROOT)])}
        command = [sys.executable, *map(str, arguments)]
        return subprocess.run(
            command, cwd=tmp_path, env=environment, stdout=subprocess.PIPE, text=True, check=True
        ).stdout

    return run


@pytest.mark.parametrize(
    "program", sorted(Path(__file__).with_name("programs").glob("*.py")), ids=lambda path: path.stem
)
def test_a_k2_program_runs_unedited(python, program):
    assert python(program, ROOT / "tests/formats/k2") == "done\n"


def test_the_version_report_names_both_libraries(python):
    report = python("-m", "k2.version")
    assert "k2 version: 1.24.4" in report and "ragged-fsa" in report
