#!/usr/bin/env bash
# Installs the last commit in every supported way, each time in a new environment outside the checkout.
# It needs a package index and about 15 GB of disk, for one CUDA build of torch at a time.
# Arguments choose among the checks `routes`, `torches` and `pythons`; the default is all three.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
python=${PYTHON:-python3}
torch=${TORCH:-torch==2.13.0}
read -ra torch_versions <<<"${TORCH_VERSIONS:-2.9.1 2.13.0 2.14.1}"
read -ra python_versions <<<"${PYTHON_VERSIONS:-3.10 3.13}"
max_extension_bytes=8000000

unset PYTHONPATH
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

say() { echo "== [$SECONDS s] $*"; }
install() { env/bin/python -m pip install --quiet --no-compile "$@"; }
smoke_test() { env/bin/python source/scripts/smoke_test.py; }

new_environment() { # The arguments are the command that starts Python.
  rm -rf env
  "$@" -m venv env
}

build_sdist() {
  say "building the sdist"
  git clone --quiet "$checkout" source
  new_environment "$python"
  install build
  env/bin/python -m build --sdist --outdir dist source >build.log 2>&1 || { cat build.log && exit 1; }
  sdist=$(echo "$work"/dist/*.tar.gz)

  say "the sdist holds the tracked files, other than dotfiles, and nothing else"
  diff <(git -C source ls-files | grep -v '^\.' | sort) \
    <(tar -tzf "$sdist" | cut -d/ -f2- | grep -Ev '^$|/$|egg-info/|^PKG-INFO$|^setup.cfg$' | sort)
}

build_wheel() { # Once, so that every check gets the same one.
  [[ -z ${wheel:-} ]] || return 0
  say "building the wheel from the sdist"
  new_environment "$python"
  env/bin/python -m pip wheel --quiet --no-deps --wheel-dir dist "$sdist"
  wheel=$(echo "$work"/dist/*.whl)
  "$python" -m zipfile --extract "$wheel" unpacked
  local bytes
  bytes=$(cat unpacked/ragged/_native*.so | wc -c)
  say "the extension takes $bytes bytes, and may take $max_extension_bytes"
  ((bytes <= max_extension_bytes))
}

routes() {
  build_wheel
  for route in "$sdist" "git+file://$work/source" "$wheel"; do
    say "fsa demo, from $route"
    new_environment "$python"
    install "$torch" "$route"
    env/bin/fsa demo | grep WER
  done
  for extra in cuda12 cuda13 audio; do
    say "the extra $extra resolves"
    install --dry-run "${wheel}[$extra]"
  done
  say "the k2 modules"
  install ./source/compat
  env/bin/python -c 'import _k2, fsa, k2; assert k2.Fsa is fsa.Fsa; print(k2.linear_fsa([1, 2]))'
}

torches() {
  build_wheel
  for version in "${torch_versions[@]}"; do
    say "the same wheel, with torch $version"
    new_environment "$python"
    install "torch==$version" "$wheel"
    smoke_test
  done
}

pythons() {
  for version in "${python_versions[@]}"; do
    say "the sdist, on Python $version"
    new_environment env PYENV_VERSION="$version" "python$version" # The variable matters only under pyenv.
    # The build needs no torch, which would be gigabytes more for each Python.
    install --no-deps --target "python$version" "$sdist"
    env/bin/python -W error -m compileall -q "python$version"
    PYTHONPATH=python$version/ragged env/bin/python -c 'import _native; print(len(_native.host_kernels()), "kernels")'
  done
}

(($#)) || set -- routes torches pythons
for check in "$@"; do
  [[ $check =~ ^(routes|torches|pythons)$ ]] || { echo "dist-check: there is no check named $check" >&2 && exit 2; }
done
build_sdist
for check in "$@"; do "$check"; done
say "dist-check passed"
