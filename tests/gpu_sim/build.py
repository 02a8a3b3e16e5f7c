"""Builds what the simulator loads: kernel text -> PTX -> C -> a shared library.

Each file in the cache is named by a hash of what it was made from, so a changed kernel is rebuilt.
"""

import fcntl
import hashlib
import os
import subprocess
from collections.abc import Callable
from pathlib import Path

from gpu_sim import ptx2c
from ragged.launch import gpu

ROOT = Path(__file__).resolve().parents[2]
NATIVE = Path(__file__).resolve().parent / "native"
CACHE = Path(os.environ.get("FSA_GPU_SIM_CACHE", ROOT / "build" / "gpu-sim"))
NVRTC_OPTIONS = (*gpu.OPTIONS, "-ftz=true", "--device-as-default-execution-space")  # CuPy adds the last two.
LOG_FOLLOWS = "\n// NVRTC's log:"
_KERNEL_FLAGS = ("-w", "-ffp-contract=off", "-fno-strict-aliasing")


def _cached(suffix: str, key: object, make: Callable[[Path], object]) -> Path:
    """The cache's file for `key`. If it is absent, one thread of one process writes it, by `make(path)`."""
    path = CACHE / (hashlib.sha256(repr(key).encode()).hexdigest()[:20] + suffix)
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with path.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not path.exists():
                make(path.with_suffix(".unfinished"))
                path.with_suffix(".unfinished").replace(path)
    return path


def library(source: str, language: str, *flags: str) -> Path:
    """Compile text in the language "c" or "c++" to a shared library."""
    compiler = ["gcc"] if language == "c" else ["g++", "-std=c++17"]

    def make(path: Path) -> None:
        command = [*compiler, *flags, "-pipe", "-fPIC", "-shared", f"-I{NATIVE}", "-x", language, "-", "-lm"]
        subprocess.run([*command, "-o", path], input=source.encode(), check=True)

    return _cached(".so", (source, compiler, flags, (NATIVE / "runtime.h").read_text()), make)


def _nvrtc(source: str, options: tuple[str, ...]) -> str:
    from cupy.cuda import nvrtc

    program = nvrtc.createProgram(source, "kernel.cu", (), ())
    try:
        nvrtc.compileProgram(program, options)
        log = nvrtc.getProgramLog(program)
        return nvrtc.getPTX(program).decode() + LOG_FOLLOWS + "".join(f"\n// {line}" for line in log.splitlines())
    except nvrtc.NVRTCError:
        raise SyntaxError(nvrtc.getProgramLog(program)) from None
    finally:
        nvrtc.destroyProgram(program)


def ptx_file(source: str, arch: str) -> Path:
    """What NVRTC makes of a kernel, followed by its log as comments. For "sm_90", but not "compute_90", ptxas runs."""
    from cupy.cuda import nvrtc

    options = (*NVRTC_OPTIONS, f"-arch={arch}", "--ptxas-options=-v")
    return _cached(".ptx", (source, options, nvrtc.getVersion()), lambda path: path.write_text(_nvrtc(source, options)))


def kernel_library(ptx: Path, timed: bool, optimized: bool) -> Path:
    """Most tests are short, so for them compiling quickly beats running quickly."""
    translated = ptx2c.translate(ptx.read_text(), timed)
    return library(translated, "c", "-O1" if optimized else "-O0", *_KERNEL_FLAGS)
