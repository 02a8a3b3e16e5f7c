#!/usr/bin/env bash
# Builds, and then times and tests on a GPU, offline:
#
#   bash scripts/gpu_check.sh [--logs FOLDER] [compile] [marks] [tests] [memcheck] [racecheck] [workloads]
#
# With no stage named, all run, in that order. A stage runs even if an earlier one fails, and their time limits add up
# to 9 minutes. Output goes to FOLDER (build/gpu-check) as it is written, so a run that is cut short leaves its logs.
set -uo pipefail
all_stages=(compile marks tests memcheck racecheck workloads)
stages=() failed=() logs=
while (($#)); do
  if [[ $1 == --logs && $# -gt 1 ]]; then
    logs=$(realpath -m "$2")
    shift
  elif [[ " ${all_stages[*]} " == *" $1 "* ]]; then
    stages+=("$1")
  else
    echo "usage: gpu_check.sh [--logs FOLDER] [STAGE ...], where the stages are: ${all_stages[*]}" >&2
    exit 2
  fi
  shift
done
((${#stages[@]})) || stages=("${all_stages[@]}")

cd "$(dirname "$0")/.."
python=${PYTHON:-python3} logs=${logs:-$PWD/build/gpu-check}
mkdir -p "$logs" || exit 1
for FSA_SPEECH in "${FSA_SPEECH:-../shared/speech}" .carry/speech fsa/cli/demo_data; do
  [[ -f $FSA_SPEECH/emissions.npz ]] && break
done
speech=$FSA_SPEECH
unset FSA_SPEECH  # The tests look for the whole data themselves, and skip without it.
[[ $speech == fsa/cli/demo_data ]] || export FSA_SPEECH=$speech
export PYTHONPATH=$PWD PYTHONUNBUFFERED=1

# As by Ctrl-C, on which pytest still reports the failures so far.
limited=(timeout --signal INT --kill-after 5)

stage_build() { "${limited[@]}" 75 "$python" setup.py --quiet build_ext --inplace; }

# Into CuPy's cache on disk, from which every later process loads them.
stage_compile() { "${limited[@]}" 40 "$python" -m fsa info --warm; }

stage_marks() {
  echo "timing on the data in $speech"
  FSA_SPEECH=$speech "${limited[@]}" 110 "$python" benchmarks/gpu_marks.py --limit 40
}

# In eight processes, since most of the time goes to Python.
stage_tests() {
  local shard shards=() status=0
  trap 'kill -INT "${shards[@]}"' INT TERM
  for shard in {0..7}; do
    FSA_SHARD=$shard/8 OMP_NUM_THREADS=2 "${limited[@]}" 160 \
      "$python" -m pytest -v --device=cuda --tb=short --maxfail=20 tests >"$logs/tests-$shard.log" 2>&1 &
    shards+=($!)
  done
  for shard in "${!shards[@]}"; do
    wait "${shards[shard]}" || status=1
    grep -E '^(FAILED|ERROR) ' "$logs/tests-$shard.log"
    echo "shard $shard: $(tail -n 1 "$logs/tests-$shard.log")"
  done
  return $status
}

# Without torch's cache every tensor is an allocation of its own, whose bounds the tool knows. Libraries probe the
# driver with calls that they expect to fail, and those are not faults.
sanitized() {
  PYTORCH_NO_CUDA_MEMORY_CACHING=1 "${limited[@]}" 60 \
    compute-sanitizer --tool "$1" --error-exitcode 1 --report-api-errors no --kernel-name kns=fsa_kernel \
    "$python" -m pytest -q --device=cuda --tb=short tests/kernels/test_tour.py
}
stage_memcheck() { sanitized memcheck; }
stage_racecheck() { sanitized racecheck; }

stage_workloads() {
  local workloads=(decode ctc torch_ctc rnnt ragged)
  [[ -f $speech/wsj-denominator.fst.txt.gz ]] && workloads+=(mmi lattice)
  FSA_SPEECH=$speech "${limited[@]}" 35 "$python" benchmarks/workloads.py --device cuda --repeats 5 "${workloads[@]}"
}

run() {
  local start=$SECONDS
  echo "== $1"
  "stage_$1" 2>&1 | tee "$logs/$1.log" || failed+=("$1")
  echo "== $1 took $((SECONDS - start)) s"
}

"$python" -c '
import sys, torch
if not torch.cuda.is_available():
    sys.exit("gpu-check: this PyTorch sees no CUDA device")
print(torch.cuda.get_device_name(), "with torch", torch.__version__)' || exit 1

run build  # It does nothing if the extension is up to date.
((${#failed[@]})) || for stage in "${stages[@]}"; do run "$stage"; done

if ((${#failed[@]})); then
  echo "gpu-check failed: ${failed[*]}. The logs are in $logs"
  exit 1
fi
echo "gpu-check passed. The logs are in $logs"
