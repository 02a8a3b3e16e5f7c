"""Documentation tools are imported within tests, so that `make gpu-check` can collect this file without them."""

import contextlib
import functools
import io
import re
import runpy
import sys

import pytest
import torch

from gpu_sim import added_header, build
from processes import ROOT
from ragged.launch import gpu, launcher, signature

FOLDER = ROOT / "tutorials"
TUTORIALS = sorted(FOLDER.glob("[0-9]*.py"))
OUTPUT = re.compile(r"^```text\n(.*?)^```$", re.MULTILINE | re.DOTALL)
PICTURE = re.compile(r"^!\[(.+)\]\((images/.*)\)$", re.MULTILINE)
each_tutorial = pytest.mark.parametrize("source", TUTORIALS, ids=lambda source: source.stem)


def page_of(source):
    return source.with_suffix(".md").read_text(encoding="utf-8")


@functools.cache
def run(source):
    """The tutorial's variables, and what it printed."""
    with pytest.MonkeyPatch.context() as patch, contextlib.redirect_stdout(io.StringIO()) as printed:
        patch.syspath_prepend(FOLDER)
        return runpy.run_path(str(source), run_name="__main__"), printed.getvalue()


@each_tutorial
def test_it_passes_its_own_checks_and_prints_what_its_page_shows(source):
    def parts(text):
        pieces = re.split(r"(-?\d+\.\d+)", " ".join(text.split()))
        return pieces[::2], pieces[1::2]

    (text, numbers), (shown_text, shown_numbers) = (
        parts(run(source)[1]),
        parts("".join(OUTPUT.findall(page_of(source)))),
    )
    assert text == shown_text
    for number, shown in zip(numbers, shown_numbers):  # Another CPU may round the last digit the other way.
        assert float(number) == pytest.approx(float(shown), abs=1.5 * 10 ** -len(shown.split(".")[1]))


@each_tutorial
def test_its_page_has_its_code_and_prose(source):
    import jupytext

    bare, _ = runpy.run_path(str(ROOT / "scripts/render_tutorials.py"))["to_markdown"](jupytext.read(source), source)
    committed = PICTURE.sub("", OUTPUT.sub("", page_of(source)))
    assert list(filter(None, committed.splitlines())) == list(filter(None, bare.splitlines())), "run `make tutorials`"


def test_every_page_is_listed_and_every_picture_is_shown_described_and_small():
    assert re.findall(r"\]\((\d\w+)\.md\)", (FOLDER / "README.md").read_text()) == [each.stem for each in TUTORIALS]
    shown = {FOLDER / path for source in TUTORIALS for _, path in PICTURE.findall(page_of(source))}
    assert shown == set(FOLDER.glob("images/*"))
    assert max(path.stat().st_size for path in shown) < 80_000


@pytest.fixture
def new_kernel(monkeypatch):
    """The kernel tutorial's variables, with its header and host build made known to the launcher."""
    names = run(FOLDER / "12_kernel.py")[0]
    host = functools.partial(names["host"].run, b"UnitLength<float>")
    monkeypatch.setitem(launcher.HOST_KERNELS, "UnitLength<float>", host)
    with added_header(names["HEADER"]):
        yield names


def test_the_new_kernel_runs_through_the_launcher_as_the_tutorial_says(new_kernel):
    out, norms = new_kernel["run_in_the_library"](torch.tensor([0, 2, 3]).int(), torch.tensor([3.0, 4.0, -2.0]))
    torch.testing.assert_close((out, norms), (torch.tensor([0.6, 0.8, -1.0]), torch.tensor([5.0, 2.0])))


@pytest.mark.skipif(sys.platform != "linux", reason="needs NVRTC")
@pytest.mark.parametrize("kernel", ["UnitLength<float>", "UnitLength<double>"])
def test_the_new_kernel_compiles_for_a_gpu(new_kernel, kernel):
    ptx = build.ptx_file(signature.cuda_source(kernel, gpu.TEAM_SIZE), "sm_80").read_text()
    assert f"fsa_kernel_param_0[{launcher.packer(kernel).size}]" in ptx
