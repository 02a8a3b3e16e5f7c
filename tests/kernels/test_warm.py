"""Compiling ahead of time, and the notice that compiling on first use gives."""

import types

import pytest
import torch

from fsa.cli.main import main
from gpu_sim import needs_simulator
from processes import ROOT, python
from ragged.launch import gpu

# Runs the real CuPy on the simulator's stand-in for a driver, and counts the kernels that NVRTC compiles.
ON_A_GPU = f"""
import sys; sys.path.append({str(ROOT / "tests")!r})
import torch
from fsa.cli.main import main
from gpu_sim import Simulator, driver
from ragged import RaggedTensor, _native

driver.install()
from cupy.cuda import nvrtc
sources, create = [], nvrtc.createProgram
nvrtc.createProgram = lambda source, *rest: sources.append(source) or create(source, *rest)
kernels = {{name: _native.host_kernels()[name] for name in ("Ranges", "SelectRows", "ScanRows<float, Plus>")}}
_native.host_kernels = lambda: kernels
torch.cuda.is_available, torch.cuda.device_count, torch.cuda.get_device_name = lambda: True, lambda: 1, lambda i: "H100"
with Simulator(through_cupy=True).gpu():
    assert main(sys.argv[1:]) == 0
print("compiled", len({{source for source in sources if "fsa_kernel" in source}}))
"""


@needs_simulator
def test_after_warming_another_process_compiles_nothing(tmp_path):
    def info(*options, cache):
        return python("-c", ON_A_GPU, "info", *options, CUPY_CACHE_DIR=str(tmp_path / cache)).stdout

    warming, warm = info("--warm", cache="kept"), info(cache="kept")
    assert "all 3 are compiled" in warming and "compiled 3" in warming
    assert "H100" in warm and warm.count("kernels work") == 2 and "compiled 0" in warm


def test_warming_without_a_gpu_or_with_a_graph_is_an_error(monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert main(["info", "--warm"]) == 1
    assert "--warm needs a GPU" in capsys.readouterr().err
    with pytest.raises(SystemExit):
        main(["info", "--warm", "graph.pt"])


@pytest.mark.parametrize(
    ("seconds", "notices"),
    [([0.9], [0]), ([1.1, 5], [1, 1]), ([0.4, 0.4, 0.4, 0.4], [0, 0, 1, 1]), ([0.02] * 99, [0] * 99)],
)
def test_compiling_for_over_a_second_is_told_once_and_loading_from_disk_never(monkeypatch, caplog, seconds, notices):
    clock = []
    monkeypatch.setattr(gpu, "time", types.SimpleNamespace(perf_counter=lambda: sum(clock)))
    monkeypatch.setattr(gpu, "_load", lambda kernel: clock.append(seconds[len(clock)]))
    monkeypatch.setattr(gpu, "_compile_seconds", 0.0)
    for count in notices:
        gpu._compiled.__wrapped__("Ranges", 0)
        assert caplog.text.count("fsa info --warm") == count
