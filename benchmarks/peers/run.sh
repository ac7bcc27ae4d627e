#!/usr/bin/env bash
# Installs the peers, and runs compare.py with these arguments in namespaces of its own, which have
# no route out and end all that was started in them. `make bench` builds kvtrain first.
set -euo pipefail
cd "$(dirname "$0")/../.."

# A peer that cannot be installed is reported by the comparison, which goes on without it.
install_peer() {
  local venv=build/$1-venv
  shift
  [[ ! -e $venv/installed ]] || return 0
  python3 -m venv "$venv"
  if "$venv/bin/pip" install --quiet "$@"; then touch "$venv/installed"; fi
}

scripts/install-packages.sh bench
install_peer mxnet mxnet==1.9.1 numpy==1.23.5
# FBGEMM loads only into the PyTorch that it was built for.
install_peer fbgemm fbgemm-gpu-cpu==1.9.0 'torch==2.14.*'

as_root=()
[[ $EUID -eq 0 ]] || as_root=(sudo)
exec "${as_root[@]}" unshare --net --mount --pid --fork --kill-child --mount-proc \
  build/venv/bin/python -B benchmarks/peers/compare.py "$@"
