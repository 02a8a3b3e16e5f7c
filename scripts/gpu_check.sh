#!/usr/bin/env bash
# Builds, tests on CUDA, runs compute-sanitizer and times the workloads, offline. Every step runs even
# if an earlier one fails, and their time limits add up to less than 8 minutes.
set -uo pipefail
cd "$(dirname "$0")/.."
python=${PYTHON:-python3}
export PYTHONPATH=$PWD PYTHONUNBUFFERED=1
failed=()

step() {
  local name=$1 seconds=$2 start=$SECONDS
  shift 2
  echo "== $name"
  timeout --kill-after 2 "$seconds" "$@" || failed+=("$name")
  echo "== $name took $((SECONDS - start)) s"
}

"$python" -c '
import sys, torch
if not torch.cuda.is_available():
    sys.exit("gpu-check: this PyTorch sees no CUDA device")
print(torch.cuda.get_device_name(), "with torch", torch.__version__)' || exit 1

step build 75 "$python" setup.py --quiet build_ext --inplace
((${#failed[@]} == 0)) || exit 1

# In eight processes, since most of the time goes to compiling kernels and to Python.
step tests 190 xargs -P 8 -I {} -a <(seq 0 7) env FSA_SHARD={}/8 OMP_NUM_THREADS=2 \
  "$python" -m pytest -q --device=cuda --tb=short --maxfail=20 tests

for tool in memcheck racecheck; do
  # Without torch's cache every tensor is an allocation of its own, whose bounds the tool knows.
  step "$tool" 50 env PYTORCH_NO_CUDA_MEMORY_CACHING=1 \
    compute-sanitizer --tool "$tool" --error-exitcode 1 --kernel-name kns=fsa_kernel \
    "$python" -m pytest -q --device=cuda --tb=short tests/kernels/test_tour.py
done

for FSA_SPEECH in "${FSA_SPEECH:-../shared/speech}" .carry/speech fsa/cli/demo_data; do
  [[ -f $FSA_SPEECH/emissions.npz ]] && break
done
export FSA_SPEECH
echo "timing on the data in $FSA_SPEECH"
step marks 60 "$python" benchmarks/gpu_marks.py
workloads=(decode ctc torch_ctc rnnt ragged)
[[ -f $FSA_SPEECH/wsj-denominator.fst.txt.gz ]] && workloads+=(mmi lattice)
step workloads 35 "$python" benchmarks/workloads.py --device cuda --repeats 5 "${workloads[@]}"

if ((${#failed[@]})); then
  echo "gpu-check failed: ${failed[*]}"
  exit 1
fi
echo "gpu-check passed"
