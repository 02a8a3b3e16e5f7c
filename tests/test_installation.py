"""The quick checks. `make dist-check` does the installing."""

import shutil
import sys

import pytest

from processes import ROOT, python


@pytest.mark.parametrize("package", ["ragged", "fsa"])
def test_an_unbuilt_checkout_says_what_to_run(tmp_path, package):
    for folder in ("ragged", "fsa"):
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("*.so", "demo_data"))
    run = python(
        "-S", "-c", f"import {package}", check=False, cwd=tmp_path, PYTHONPATH=""
    )  # -S hides installed copies.
    assert "ImportError: the extension ragged._native is not built" in run.stderr
    assert "pip install --editable ." in run.stderr


def test_importing_loads_no_library_that_torch_does_not():
    """What keeps `import fsa` quick: extras, Graphviz and torch's compiler are imported when they are used."""
    program = "import sys, torch; before = set(sys.modules); import fsa; print(*set(sys.modules) - before)"
    added = {name.split(".")[0] for name in python("-c", program).stdout.split()}
    assert added - {"numpy", "tqdm", *sys.stdlib_module_names} == {"fsa", "ragged"}
