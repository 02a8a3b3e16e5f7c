#!/usr/bin/env bash
# Runs the tests on a build with AddressSanitizer and UndefinedBehaviorSanitizer. Needs Linux and GCC.
# It works on a copy of the sources in build/sanitize, so the ordinary build stays. Arguments go to pytest:
#
#   FSA_FUZZ_CASES=50000 bash scripts/sanitize.sh tests/robustness/test_fuzz.py
#
# FSA_PYTHON is the absolute path of a Python that has the test tools; by default, that of `make test`.
set -euo pipefail
cd "$(dirname "$0")/.."
[[ -v FSA_PYTHON ]] || make .venv/built .venv/tools
python=${FSA_PYTHON:-$PWD/.venv/bin/python}
export FSA_SPEECH=${FSA_SPEECH:-$PWD/../shared/speech}

copy=$PWD/build/sanitize
mkdir -p "$copy"
find "$copy" -mindepth 1 -maxdepth 1 ! -name build -exec rm -rf {} +  # Its objects stay for the next run.
tar -c --exclude=./build --exclude='*.so' --exclude=__pycache__ ./* | tar -x -C "$copy"
cd "$copy"

sed -i 's/"-O3"/"-O1"/' setup.py  # Its flags come last, and so would win.
# In the compiler's name, these also reach the link by which setup.py looks for OpenMP.
checks="-fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS"
CC="gcc $checks" CXX="g++ $checks" CFLAGS=-g1 CXXFLAGS=-g1 "$python" setup.py --quiet build_ext --inplace

left_out=(
  # These load NVRTC, and try the GPU's build rather than this one.
  --ignore-glob='tests/kernels/test_simulat*.py'
  --ignore=tests/kernels/test_{nvrtc,warm}.py
  --deselect=tests/test_tutorials.py::test_the_new_kernel
  --deselect='tests/test_tutorials.py::test_it_passes_its_own_checks_and_prints_what_its_page_shows[12_kernel]'
  --ignore=tests/cli/test_transcribe.py  # It downloads a model.
  # The sanitizer reserves terabytes of addresses, and holds on to freed memory.
  --deselect=tests/robustness/test_size.py::test_under_a_cap_on_memory
  --deselect=tests/robustness/test_control.py::test_training_leaks_nothing
)
# The runtime must be loaded first, and must find the C++ library then, or it cannot follow an exception.
LD_PRELOAD="$(g++ -print-file-name=libasan.so) $(g++ -print-file-name=libstdc++.so)"
# Python frees little on exit, and an allocation that fails must become an exception.
ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1:handle_abort=1
export LD_PRELOAD ASAN_OPTIONS UBSAN_OPTIONS=print_stacktrace=1 PYTHONPATH=$copy
# With pytest's default capture, a report would be lost with the process.
exec "$python" -m pytest --capture=sys -p no:cacheprovider "${left_out[@]}" "$@"
