#!/usr/bin/env bash
# Installs the last commit in every supported way, each time in a new environment outside the checkout.
# It needs a package index and about 15 GB of disk: environments are removed one by one, but pip's cache grows.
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

build() {
  say "building the sdist, and the wheel from it"
  git clone --quiet "$checkout" source
  new_environment "$python"
  install build
  env/bin/python -m build --outdir dist source >build.log 2>&1 || { cat build.log && exit 1; }
  sdist=$(echo "$work"/dist/*.tar.gz) wheel=$(echo "$work"/dist/*.whl)
  du -h "$sdist" "$wheel"

  say "the sdist holds the tracked files, other than dotfiles, and nothing else"
  diff <(git -C source ls-files | grep -v '^\.' | sort) \
    <(tar -tzf "$sdist" | cut -d/ -f2- | grep -Ev '^$|/$|egg-info/|^PKG-INFO$|^setup.cfg$' | sort)

  "$python" -m zipfile --extract "$wheel" unpacked
  local bytes
  bytes=$(cat unpacked/ragged/_native*.so | wc -c)
  say "the extension takes $bytes bytes, and may take $max_extension_bytes"
  ((bytes <= max_extension_bytes))
}

routes() {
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
    install "torch==${torch_versions[0]}" "$sdist"
    smoke_test
  done
}

(($#)) || set -- routes torches pythons
for check in "$@"; do
  [[ $check =~ ^(routes|torches|pythons)$ ]] || { echo "dist-check: there is no check named $check" >&2 && exit 2; }
done
build
for check in "$@"; do "$check"; done
say "dist-check passed"
