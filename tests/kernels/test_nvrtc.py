"""What can be known of the CUDA build without a GPU."""

import contextlib
import os
import re
import sys
import types
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from gpu_sim import build
from ragged import _native
from ragged.launch import gpu, launcher, signature

KERNELS = _native.host_kernels()
MAX_ARGUMENT_BYTES = 4096
# Cold: losses train in float32, and the last is for entropies and second derivatives.
MAY_SPILL = {"AdditiveScores<double>", "FullTotals<double>", "DenseTotals<Expectation>"}


@pytest.fixture(scope="module")
def builds(request):
    """(kernel, arch) -> a future of its PTX file, for the selected tests. NVRTC runs without the GIL."""
    cases = [item.callspec.params for item in request.session.items if "builds" in getattr(item, "fixturenames", ())]
    pool = ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), 8))
    yield {
        (kernel, arch): pool.submit(build.ptx_file, signature.cuda_source(kernel, gpu.team_size(kernel)), arch)
        for kernel, arch in ((case["kernel"], case["arch"]) for case in cases)
    }
    pool.shutdown(cancel_futures=True)


@pytest.mark.skipif(sys.platform != "linux", reason="needs NVRTC")
@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
@pytest.mark.parametrize("kernel", KERNELS)
def test_kernel_compiles_without_spills_and_host_and_device_agree_on_its_arguments(builds, kernel, arch):
    ptx, _, log = builds[kernel, arch].result().read_text().partition(build.LOG_FOLLOWS)
    device_bytes = int(re.search(r"\.param .* fsa_kernel_param_0\[(\d+)\]", ptx)[1])
    assert device_bytes == KERNELS[kernel].argument_bytes == launcher.packer(kernel).size <= MAX_ARGUMENT_BYTES
    assert "warning" not in log
    assert set(re.findall(r"(\d+) bytes spill", log)) == {"0"} or kernel in MAY_SPILL, log


def test_a_launch_goes_to_the_tensors_device_and_torchs_stream(monkeypatch):
    events = []

    @contextlib.contextmanager
    def scope(*event):
        events.append(event)
        yield
        events.append("left")

    def module(code, options):
        return types.SimpleNamespace(get_function=lambda name: lambda *call: events.append((name in code, *call)))

    cuda = types.SimpleNamespace(
        Device=lambda index: scope("device", index),
        Stream=types.SimpleNamespace(from_external=lambda stream: scope("stream", *stream.__cuda_stream__())),
    )
    monkeypatch.setitem(sys.modules, "cupy", types.SimpleNamespace(cuda=cuda, RawModule=module))
    monkeypatch.setattr(torch.cuda, "device", lambda device: contextlib.nullcontext())
    monkeypatch.setattr(
        torch.cuda, "current_stream", lambda device: types.SimpleNamespace(cuda_stream=70 + device.index)
    )
    monkeypatch.setattr(gpu, "_compiled", gpu._compiled.__wrapped__)
    gpu.run("Ranges", b"12345678", 5, torch.device("cuda", 3))
    device, stream, (found, grid, block, (arguments,)), *left = events
    assert (device, stream, left) == (("device", 3), ("stream", 0, 73), ["left", "left"])
    assert (found, grid, block, arguments.tobytes()) == (True, (5,), (gpu.TEAM_SIZE,), b"12345678")


def test_cuda_without_cupy_names_the_package(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(RuntimeError, match=r"pip install cupy-cuda1\dx"):
        gpu.run("Ranges", b"", 1, torch.device("cuda", 0))
