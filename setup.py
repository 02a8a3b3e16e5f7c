"""Builds the extension `ragged._native`. Everything else is declared in pyproject.toml."""

import os
import tempfile
from pathlib import Path

from pybind11.setup_helpers import ParallelCompile, Pybind11Extension, build_ext
from setuptools import setup
from setuptools.errors import CompileError, LinkError

HEADERS = sorted(Path("cuda").glob("*/*.h"))


def embedded_kernel_text() -> str:
    """C++ that holds the kernel headers as strings, which NVRTC compiles on a GPU's first use."""
    entries = "".join(
        f'{{"{header.parent.name}/{header.name}", R"kernel({header.read_text(encoding="utf-8")})kernel"}},\n'
        for header in HEADERS
        if header.parent.name != "host"
    )
    return (
        "#include <map>\n#include <string>\n"
        f"namespace fsa {{ std::map<std::string, std::string> kernel_text() {{ return {{\n{entries}}}; }} }}\n"
    )


def debug_flags() -> list[str]:
    """Python's own flags include -g, which makes the extension several times larger. Undo it unless asked for."""
    flags = " ".join(os.environ.get(name, "") for name in ("CFLAGS", "CXXFLAGS", "CPPFLAGS")).split()
    return [flag for flag in flags if flag.startswith("-g")] or ["-g0"]


class BuildNative(build_ext):
    def has_openmp(self) -> bool:
        with tempfile.TemporaryDirectory() as folder:
            probe = Path(folder, "probe.cc")
            probe.write_text("#include <omp.h>\nint main() { return omp_get_max_threads(); }\n")
            try:
                objects = self.compiler.compile([str(probe)], folder, extra_postargs=["-fopenmp"])
                self.compiler.link_executable(objects, "probe", folder, extra_postargs=["-fopenmp"])
            except (CompileError, LinkError):
                return False
        return True

    def build_extension(self, ext: Pybind11Extension) -> None:
        generated = Path(self.build_temp, "kernel_text.cc")
        generated.parent.mkdir(parents=True, exist_ok=True)
        text = embedded_kernel_text()
        if not generated.exists() or generated.read_text(encoding="utf-8") != text:
            generated.write_text(text, encoding="utf-8")
        ext.sources = [*ext.sources, str(generated)]
        if self.has_openmp():
            ext.extra_compile_args.append("-fopenmp")
            ext.extra_link_args.append("-fopenmp")
        super().build_extension(ext)


native = Pybind11Extension(
    "ragged._native",
    [*sorted(map(str, Path("cuda").glob("*/*.cc"))), "cuda/module.cc"],
    include_dirs=["cuda"],
    depends=[*map(str, Path("cuda").glob("*.h")), *map(str, HEADERS)],
    cxx_std=17,
    # Fused multiply-add would round differently from one build to the next, and so move beams' edges.
    # With errno and traps out of the way, which changes no value, loops that select can be vectorised.
    extra_compile_args=[
        "-O3",
        "-ffp-contract=off",
        "-fno-math-errno",
        "-fno-trapping-math",
        "-fno-wrapv",
        "-fopenmp-simd",
        "-Wno-psabi",  # Kernels are flattened, so no vector crosses a call.
        *debug_flags(),
    ],
)

with ParallelCompile():
    setup(ext_modules=[native], cmdclass={"build_ext": BuildNative})
