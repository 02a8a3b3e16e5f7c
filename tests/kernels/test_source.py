"""Rules that the Python source must keep."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

from ragged import _native

ROOT = Path(__file__).resolve().parents[2]
SOURCES = sorted([*ROOT.glob("fsa/**/*.py"), *ROOT.glob("ragged/**/*.py")])
FACTORIES = {"tensor", "as_tensor", "asarray", "empty", "zeros", "ones", "full", "arange", "linspace", "eye"}
FACTORIES |= {"rand", "randn", "randint", "randperm", "empty_strided", "scalar_tensor", "tril_indices", "triu_indices"}
FOLDERS = ["core", "algorithms", "io", "words", "search", "graphs", "losses", "decoding", "cli"]
FLOORS = ["ragged", *(f"fsa.{name}" for name in FOLDERS)]


def lines_without_device(source):
    return [
        node.lineno
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.Call)
        and ast.unparse(node.func) in {f"torch.{name}" for name in FACTORIES}
        and "device" not in {keyword.arg for keyword in node.keywords}
    ]


def test_every_new_tensor_names_its_device():
    assert lines_without_device("torch.zeros(1, device=d)\ntorch.ones(2)") == [2]
    assert {str(path): lines for path in SOURCES if (lines := lines_without_device(path.read_text()))} == {}


def floor_of(module):
    return next((i for i, floor in enumerate(FLOORS) if f"{module}.".startswith(f"{floor}.")), len(FLOORS) - 1)


def test_a_folder_imports_only_those_before_it():
    upward = []
    for path in SOURCES:
        module = ".".join(path.relative_to(ROOT).with_suffix("").parts)
        tree = ast.parse(path.read_text())
        has_late_imports = module in ("fsa.core.fsa", "fsa.algorithms.nbest")  # For methods that k2's classes have.
        for node in tree.body if has_late_imports else ast.walk(tree):
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            names += [node.module] if isinstance(node, ast.ImportFrom) else []
            ours = [name for name in names if name.split(".")[0] in ("fsa", "ragged")]
            upward += [(module, name) for name in ours if floor_of(name) > floor_of(module)]
    assert upward == []


@pytest.mark.skipif(sys.platform != "linux", reason="reads ELF")
def test_the_extension_links_nothing_of_torch():
    needed = [
        line for line in subprocess.getoutput(f"readelf -d '{_native.__file__}'").splitlines() if "NEEDED" in line
    ]
    assert needed
    assert not [line for line in needed if "torch" in line or "c10" in line]


def test_the_extension_holds_the_kernel_text_of_this_tree():
    for name, text in _native.kernel_text().items():
        assert text == (ROOT / "cuda" / name).read_text(), "the extension is stale: build it again"
