"""`pytest --gpu-sim`: every test runs on the simulator, and a fault fails its test."""

from collections import Counter
from collections.abc import Generator
from typing import Any
from unittest import mock

import pytest
import torch

from gpu_sim import driver
from gpu_sim.costs import counting
from gpu_sim.simulator import KernelFault, Simulator
from pretended_gpu import pretended_gpu

MODES = {
    "ptx": "the code that a GPU gets",
    "cupy": "the same, with each launch also sent through CuPy",
    "strict": "with small teams and tiles, and every index checked",
    "host": "pretended CUDA tensors and host kernels, which is fastest",
}


class Plugin:
    def __init__(self, mode: str) -> None:
        self.simulator = Simulator(strict=mode == "strict", through_cupy=mode == "cupy")
        self.gpu = pretended_gpu if mode == "host" else self.simulator.gpu
        if mode == "cupy":
            driver.install()
        self.totals: Counter[str] = Counter()
        self.kernels: set[str] = set()

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        for item in items:
            if mark := item.get_closest_marker("real_gpu"):
                item.add_marker(pytest.mark.skip(reason=f"needs a real GPU: {mark.args[0]}"))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self) -> Generator[None, Any, Any]:
        with self.gpu(), mock.patch.object(torch.cuda, "device_count", lambda: 1):
            return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, Any, Any]:
        self.simulator.launches.clear()
        self.simulator.faults.clear()
        with counting(torch_kernels=False) as costs:
            result = yield
        if self.simulator.faults:  # The test caught the exception.
            raise KernelFault("\n".join(self.simulator.faults))
        barriers = sum(int(launch.stats["barriers"].sum()) for launch in self.simulator.launches)
        totals = {"launches": costs.launches.total(), "host waits": costs.waits.total(), "barriers": barriers}
        item.user_properties.append(("gpu_sim", (totals, list(costs.launches))))  # A report carries it between workers.
        return result

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "call" and (found := dict(report.user_properties).get("gpu_sim")):
            self.totals.update(found[0])
            self.kernels.update(found[1])

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        counts = ", ".join(f"{count:,} {name}" for name, count in self.totals.items())
        if counts:
            terminalreporter.write_line(f"gpu-sim: {len(self.kernels)} kernels, {counts}")
