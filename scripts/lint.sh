#!/usr/bin/env bash
# Runs the linters on every source file, tests included. With --format, only rewrites the layout.
# clang-tidy reads the release build's commands and generated headers.
set -euo pipefail
cd "$(dirname "$0")/.."

files() { git ls-files -z --cached --others --exclude-standard -- "$@"; }
cpp=('*.cc' '*.h' '*.cu' '*.cuh')

if [[ ${1:-} == --format ]]; then
  files "${cpp[@]}" | xargs -0 clang-format -i
  exit
fi

files "${cpp[@]}" | xargs -0 clang-format --dry-run --Werror
files '*.sh' .ci/run | xargs -0 shellcheck
# Highway's kernels are the same source for every instruction set, so one is enough here.
files '*.cc' | xargs -0 -n 1 -P "$(nproc)" clang-tidy --quiet -p build/release \
  --extra-arg=-DHWY_COMPILE_ONLY_STATIC --extra-arg=-fno-caret-diagnostics \
  --extra-arg=-Wno-unknown-warning-option
