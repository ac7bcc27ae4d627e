#!/usr/bin/env bash
# Runs the linters on every source file, tests included. With --format, only rewrites the layout.
# clang-tidy reads the commands and generated headers of the release and Python builds.
set -euo pipefail
cd "$(dirname "$0")/.."

files() { git ls-files -z --cached --others --exclude-standard -- "$@"; }
cpp=('*.cc' '*.h' '*.cu' '*.cuh')

tools=build/venv/bin

# Highway's kernels are the same source for every instruction set, so one is enough here.
tidy() {
  xargs -0 -n 1 -P "$(nproc)" clang-tidy --quiet -p "$1" --extra-arg=-DHWY_COMPILE_ONLY_STATIC \
    --extra-arg=-fno-caret-diagnostics --extra-arg=-Wno-unknown-warning-option
}

if [[ ${1:-} == --format ]]; then
  files "${cpp[@]}" | xargs -0 clang-format -i
  "$tools/ruff" check --quiet --select I --fix
  "$tools/ruff" format --quiet
  exit
fi

files "${cpp[@]}" | xargs -0 clang-format --dry-run --Werror
files '*.sh' '*.sbatch' .ci/run | xargs -0 shellcheck
"$tools/ruff" format --check
"$tools/ruff" check
"$tools/mypy"
files '*.cc' ':!python' | tidy build/release
files 'python/*.cc' | tidy build/python
