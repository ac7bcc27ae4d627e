#!/usr/bin/env bash
# Runs the linters on every source file, tests included. With --format, only rewrites the layout.
# clang-tidy reads the commands and generated headers of the tidy preset and the Python build.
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

# Most of clang-tidy's time goes to libraries' headers, so it reads the sources in unity batches.
cmake --preset tidy >/dev/null
cmake --build build/tidy --target kvtrain_proto kvtrain_layers_proto >/dev/null
mapfile -t batches < <(grep -o '"file": ".*/Unity/.*\.cxx"' build/tidy/compile_commands.json | cut -d '"' -f 4)
batched() { sed -n "s|^#include \"$(pwd -P)/\(.*\)\"|\1|p" "${batches[@]}"; }
{
  printf '%s\0' "${batches[@]}"
  files '*.cc' ':!python' ':!scripts' ':!tests/cuda' | grep -zvxFf <(batched)
} | tidy build/tidy
printf '%s\0' "$(pwd -P)"/build/python/python/CMakeFiles/_*.dir/Unity/*.cxx | tidy build/python
# The stand-in needs CUDA's headers, so only a build that has found them can name its commands.
if grep -q /tests/cuda/ build/release/compile_commands.json; then
  files 'tests/cuda/*.cc' | tidy build/release
fi
