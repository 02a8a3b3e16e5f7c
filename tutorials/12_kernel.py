# %% [markdown]
# # 12. Writing a kernel, once, for CPU and GPU
#
# We add an operation that scales each row to unit length. It could be made of `sum` and `/`, which gives us something
# to check against, but a kernel does it in one launch. This tutorial needs Linux on x86-64, a C++ compiler and the
# tools of `make test`. Unlike the others it uses the library's internals, which may change.
#
# ## Think in teams
#
# A kernel is a function of a *team*: workers that run the same code, and can wait for each other. On a GPU, a team is a
# block of 256 threads. On a CPU it is a single thread, so its loops are plain loops and its waiting costs nothing.
#
# We give each row to one team. Its workers take the elements in turn, so that neighbours read neighbouring memory.
# With three workers to a team, this is who takes what:

# %% alt="Three rows, each shared among workers 0, 1 and 2 in turn"
import ctypes
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

import pictures
import torch

import ragged
from ragged import _native

pictures.grids({"a team for each row; numbers are workers": [[i % 3 for i in range(n)] for n in (8, 2, 5)]})

# %% [markdown]
# ## The kernel
#
# It is a struct. The leading fields, one to a line, are its arguments, and a `Span` is a tensor's pointer and length.

# %%
HEADER = """\
#pragma once

#include "team/team.h"

namespace fsa {

// Divides each row by its Euclidean norm. One team takes one row.
template <class T>
struct UnitLength {
  Span<const int> splits;
  Span<const T> values;  // [element]
  Span<T> norms;  // [row]
  Span<T> out;  // [element]

  KERNEL void operator()(Team& team) const {
    const int row = team.index, begin = splits[row], end = splits[row + 1];
    double squares = 0;  // Each worker's own.
    EACH_IN(team, i, begin, end) squares += double(values[i]) * values[i];
    squares = team.reduce(squares, Plus());  // Waits for every worker, and gives each the sum.
    const T norm = T(larger(sqrt(squares), 1e-12));  // A row of zeros stays zeros.
    if (team.rank == 0) norms[row] = norm;  // One writer.
    EACH_IN(team, i, begin, end) out[i] = values[i] / norm;
  }
};
REGISTER(UnitLength<float>);
REGISTER(UnitLength<double>);

}  // namespace fsa
"""

# %% [markdown]
# Three rules keep it right on both devices:
#
# - **Every worker reaches every barrier.** `reduce` is one, so it must not be inside `if (team.rank == 0)`.
# - **Each place has one writer** between two barriers, unless the writes are atomic.
# - **A kernel never allocates**, and uses no standard library. Python hands it tensors to fill.
#
# ## Compile it
#
# `team/team.h` chooses what a team is. An ordinary C++ compiler gets the CPU's team of one.

# %%
ENTRY = """
#include "ragged/unit_length.h"
extern "C" __attribute__((visibility("default")))
void run(const char* kernel, const char* arguments, int teams, int threads) {
  std::atomic<bool> stopped = false;
  fsa::Watch watch(stopped, nullptr);  // The host build needs one. The library's listens for Ctrl-C.
  fsa::kernel_table().at(kernel).run(arguments, teams, threads);
}
"""


def build(header):
    with tempfile.TemporaryDirectory() as folder:
        files = {**_native.kernel_text(), "ragged/unit_length.h": header, "entry.cc": ENTRY}  # The library's headers.
        for name, text in files.items():
            Path(folder, name).parent.mkdir(exist_ok=True)
            Path(folder, name).write_text(text)
        compiler = ["c++", "-std=c++17", "-shared", "-fPIC", "-fvisibility=hidden", "-I."]
        subprocess.run([*compiler, "entry.cc", "-o", "kernel.so"], cwd=folder, check=True)
        return ctypes.CDLL(str(Path(folder, "kernel.so")))


host = build(HEADER)

# %% [markdown]
# ## Run it
#
# To launch a kernel is to fill in its struct: here, a pointer and a length for each of four tensors.


# %%
def run(library, splits, values):
    values = values.contiguous()
    norms, out = values.new_empty(len(splits) - 1), torch.empty_like(values)
    arguments = b"".join(struct.pack("Pq", each.data_ptr(), each.numel()) for each in (splits, values, norms, out))
    name = {torch.float32: b"UnitLength<float>", torch.float64: b"UnitLength<double>"}[values.dtype]
    library.run(name, arguments, len(norms), 1)
    return out, norms


def show(name, out):
    print(f"{name:<9}", [[round(x, 2) for x in row] for row in rows.with_values(out).tolist()])
    return out


rows = ragged.RaggedTensor([[3.0, 4.0], [], [1.0, -1.0, 1.0, -1.0], [0.0]])
expected = torch.cat([torch.nn.functional.normalize(row, dim=0) for row in rows.unbind()])
assert torch.allclose(show("host", run(host, rows.row_splits(), rows.values)[0]), expected)

# %% [markdown]
# ## Run it as a GPU would
#
# Inside the library, `launch` fills in the struct. It reads the fields' names and types from the header, and checks
# each tensor's dtype, device and contiguity. Given CUDA tensors, it compiles the same text with NVRTC, NVIDIA's
# compiler. With no GPU, the tests' [simulator](../docs/gpu-simulator.md) runs that code as 256 threads to a team.

# %%
sys.path.append(str(Path(pictures.__file__).resolve().parents[1] / "tests"))
from gpu_sim import KernelFault, Simulator, added_header
from ragged.launch import C_NAMES, launch


def run_in_the_library(splits, values):
    values = values.contiguous()
    norms, out = values.new_empty(len(splits) - 1), torch.empty_like(values)
    kernel = f"UnitLength<{C_NAMES[values.dtype]}>"
    launch(kernel, values.device, len(norms), splits=splits, values=values, norms=norms, out=out)
    return out, norms


def simulate(header):
    with added_header(header), Simulator().gpu() as device:
        return run_in_the_library(rows.row_splits().to(device), rows.values.to(device))[0].cpu()


assert torch.allclose(show("simulated", simulate(HEADER)), expected)

# %% [markdown]
# Why simulate? Leave out the `reduce`, and each worker divides by the norm of its own share. The CPU cannot notice, as
# its one worker has the whole row. The simulator shows the bug that a GPU would have.

# %%
broken = HEADER.replace("squares = team.reduce(squares, Plus());", "")
assert torch.allclose(show("host", run(build(broken), rows.row_splits(), rows.values)[0]), expected)
assert not torch.allclose(show("simulated", simulate(broken)), expected)

# %% [markdown]
# It also checks every access to memory. Let all the workers write the norm, and it reports a race.

# %%
try:
    simulate(HEADER.replace("if (team.rank == 0) norms", "norms"))
except KernelFault as fault:
    print(str(fault).splitlines()[1].partition(":")[0])

# %% [markdown]
# ## Give it a gradient
#
# Derive the backward pass for the whole operation, and write it with the ragged operations that exist. For
# `out = values / norm`, it removes the part of the gradient that lies along `out`, and divides by the norm.
#
# This backward pass treats `norms` as a constant, so differentiating it again would give a wrong answer.
# `first_order_only` makes that an error. Torch's `once_differentiable` is not enough: it often gives zero in silence.

# %%
from ragged.autograd import first_order_only


class UnitLength(torch.autograd.Function):
    @staticmethod
    def forward(ctx, splits, values):
        out, norms = run(host, splits, values)
        ctx.save_for_backward(splits, out, norms)
        return out

    @staticmethod
    @first_order_only("UnitLength")
    def backward(ctx, grad):
        splits, out, norms = ctx.saved_tensors
        out, grad = ragged.from_row_splits(out, splits), ragged.from_row_splits(grad, splits)
        return None, ((grad - out * (out * grad).sum(dim=1, keepdim=True)) / norms).values


torch.manual_seed(0)
values = torch.randn(7, dtype=torch.float64, requires_grad=True)
assert torch.autograd.gradcheck(UnitLength.apply, (rows.row_splits(), values))

# %% [markdown]
# ## Add it to the library
#
# 1. Save the header, unchanged, as `cuda/ragged/unit_length.h`.
# 2. Add `#include "ragged/unit_length.h"` to `cuda/units/ragged.cc`.
# 3. Put the `Function` in `ragged/ops/unit_length.py`, with `run_in_the_library` in place of `run`.
# 4. Add a method to `ragged/methods/within_rows.py`, which refuses what the kernel cannot take, such as integers or
#    dense dimensions.
# 5. Write a test that takes the `device` fixture and has the `kernels` mark, and call the method from
#    `tests/kernels/test_tour.py`, in each dtype.
# 6. Run `make test`. It rebuilds the extension, compiles the kernel for two generations of GPU, and runs your test on
#    the simulator.
#
# There is no step for the GPU. The extension holds the header's text, and the first time that `launch` is given CUDA
# tensors, NVRTC compiles that text with a thread block for a team. `make gpu-check` runs the tests there.
#
# A team for each row wastes most of a block on short rows. Once a kernel works, share its work more evenly, as in
# [tutorial 4](04_parallel.md): [the architecture](../docs/architecture.md#one-kernel-text-two-builds) lists the
# primitives that do so.
