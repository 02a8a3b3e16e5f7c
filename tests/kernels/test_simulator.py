"""The simulator finds faults that are planted in kernels, and counts what it is shown."""

import re

import pytest
import torch

import ragged
from gpu_sim import KernelFault, Simulator, added_header, counting, needs_simulator
from pretended_gpu import pretended_gpu
from processes import ROOT, python
from ragged.launch import launch

# With `planted` at 0 it is right. Each other value plants one fault.
HEADER = """
#include "team/team.h"
namespace fsa {
struct Planted {
  int planted;
  Span<int> out;

  KERNEL void operator()(Team& team) const {
    struct Slots { int of[Team::size]; };
    SHARED(Slots, slots);
    if (planted != 1 || team.rank) slots.of[team.rank] = team.rank;
    if (planted != 2 && (planted != 3 || team.rank)) team.sync();
    const int next = slots.of[team.rank + (planted == 4 || team.rank + 1 < Team::size ? 1 : 1 - Team::size)];
    const Span<int> own = out.row(planted == 5 ? 0 : team.index, Team::size);
    own[planted == 6 ? team.rank / 2 : team.rank] = next;
    if (planted == 7 && team.rank == 0) out.data[out.size()] = 0;
    if (planted == 8 && team.rank == 0 && team.index == 0) own[0] = own[Team::size];
    if (planted == 9 && team.rank == 0) *reinterpret_cast<int*>(reinterpret_cast<char*>(own.data) + 2) = 0;
  }
};
}
"""


def run(planted, teams=2, **settings):
    """[team][worker] the rank of the next worker. There is room for more teams than run."""
    with added_header(HEADER), Simulator(**settings).gpu() as device:
        out = torch.zeros(2, 256, dtype=torch.int32, device=device)
        launch("Planted", out.device, teams, planted=planted, out=out)
        return out.tolist()


@needs_simulator
@pytest.mark.parametrize("settings", [{"order": "forward"}, {"order": "reverse"}, {"preempt": 2}, {"timed": True}])
def test_a_right_kernel_passes(settings):
    assert run(0, **settings) == [[*range(1, 256), 0]] * 2


@needs_simulator
@pytest.mark.parametrize("order", ["forward", "reverse", "random"])
@pytest.mark.parametrize(
    ("planted", "report"),
    [
        (1, "uninitialised shared read"),
        (2, r"race between threads \(shared\)"),
        (3, "barrier after some threads exited"),
        (4, "shared access out of bounds"),
        (5, r"race between blocks \(global\)"),
        (6, r"race between threads \(global\)"),
        (7, "global access outside every argument"),
        (9, "misaligned address"),
    ],
)
def test_a_planted_fault_is_reported(planted, report, order):
    with pytest.raises(KernelFault, match=report):
        run(planted, order=order)


@needs_simulator
def test_only_the_strict_build_sees_an_index_that_leaves_its_span_but_not_its_tensor():
    run(8, teams=1)
    run(0, teams=1, strict=True)
    with pytest.raises(KernelFault, match="index outside its Span"):
        run(8, teams=1, strict=True)


@pytest.mark.parametrize(
    ("call", "torch_kernels", "waits"),
    [
        (lambda x: (x[1:] + 1).view(1, -1).sum(), 2, 0),
        (lambda x: x.sum().item(), 1, 1),
        (lambda x: x.cpu() + 1, 0, 1),
        (lambda x: x[x > 0], 2, 1),
        (lambda x: x[[0, 2]], 1, 1),
        (lambda x: x.repeat_interleave(x), 2, 1),
        (lambda x: torch.zeros(2, device=x.device).double(), 2, 0),
        (lambda x: torch.empty(2, device=x.device), 0, 0),
        (lambda x: torch.tensor([1], device=x.device), 0, 1),
        (lambda x: torch.ones(2).to(x.device, non_blocking=True), 0, 0),
    ],
)
def test_torchs_kernels_and_the_hosts_waits_are_counted(call, torch_kernels, waits):
    with pretended_gpu() as device:
        x = torch.tensor([1, 0, 2], device=device)
        with counting() as costs:
            call(x)
    assert costs.totals() == (0, torch_kernels, waits)


def test_launches_are_counted_on_the_gpu_alone():
    with pretended_gpu() as device:
        on_cpu, on_gpu = (ragged.RaggedTensor([[1.0, 2.0], [3.0]], device=each) for each in ("cpu", device))
        with counting() as costs:
            on_cpu.sum(), on_gpu.sum()
    assert costs.launches == {"ReduceRows<float, Sum>": 1}


@needs_simulator
def test_a_job_prints_its_costs_and_agrees_with_the_host():
    printed = python("-m", "gpu_sim", "one_row:5000", PYTHONPATH=f"{ROOT}:{ROOT / 'tests'}").stdout
    assert "one_row:5000: 4 launches" in printed and "DIFFERENT" not in printed
    barriers, time = re.search(r"ReduceRows<float, Sum> +3 +(\d+) +- +\d+ +([\d.]+)", printed).groups()
    assert int(barriers) > 0 and float(time) > 0
