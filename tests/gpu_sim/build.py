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


def compiled(source: str, *options: str) -> tuple[str, str]:
    """The PTX that NVRTC makes of a kernel's text, and its log."""
    from cupy.cuda import nvrtc

    program = nvrtc.createProgram(source, "kernel.cu", (), ())
    try:
        nvrtc.compileProgram(program, (*NVRTC_OPTIONS, *options))
        return nvrtc.getPTX(program).decode(), nvrtc.getProgramLog(program)
    except nvrtc.NVRTCError:
        raise SyntaxError(nvrtc.getProgramLog(program)) from None
    finally:
        nvrtc.destroyProgram(program)


def ptx_file(source: str) -> Path:
    from cupy.cuda import nvrtc

    key = source, NVRTC_OPTIONS, nvrtc.getVersion()
    return _cached(".ptx", key, lambda path: path.write_text(compiled(source, "-arch=compute_90")[0]))


def kernel_library(source: str, timed: bool, optimized: bool) -> Path:
    """Most tests are short, so for them compiling quickly beats running quickly."""
    translated = ptx2c.translate(ptx_file(source).read_text(), timed)
    return library(translated, "c", "-O1" if optimized else "-O0", *_KERNEL_FLAGS)
