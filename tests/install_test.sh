#!/usr/bin/env bash
# Installs the build in $1, and then builds and runs examples/ as a project of its own.
set -euo pipefail

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

cmake --install "$1" --prefix "$scratch/prefix"
cp -r examples "$scratch/source"
cmake -G Ninja -S "$scratch/source" -B "$scratch/build" -DCMAKE_PREFIX_PATH="$scratch/prefix"
cmake --build "$scratch/build"
"$scratch/prefix/bin/kvtrain" launch -n 2 -s 2 --timeout 30 -- "$scratch/build/least_squares" |
  grep -F 'slope 3.00, intercept -1.00'
