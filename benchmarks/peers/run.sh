#!/usr/bin/env bash
# Installs the peers, and runs compare.py with these arguments in namespaces of its own, which have
# no route out and end all that was started in them. `make bench` builds the wheel first.
set -euo pipefail
cd "$(dirname "$0")/../.."

# A peer that cannot be installed is reported by the comparison, which goes on without it.
install_peer() {
  local venv=build/$1-venv
  shift
  [[ $(cat "$venv/installed" 2>/dev/null) != "$*" ]] || return 0
  python3 -m venv "$venv"
  if "$venv/bin/pip" install --quiet "$@"; then echo "$*" >"$venv/installed"; fi
}

scripts/install-packages.sh bench
install_peer mxnet mxnet==1.9.1 numpy==1.23.5
# FBGEMM loads only into the PyTorch that it was built for.
# TorchRec would bring FBGEMM's CUDA build, so its other dependencies are listed here.
install_peer fbgemm fbgemm-gpu-cpu==1.9.0 'torch==2.14.*' \
  iopath pyre-extensions tensordict torchmetrics==1.0.3 tqdm
build/fbgemm-venv/bin/pip install --quiet --no-deps 'torchrec==1.9.*' || true

# What is measured is the wheel that users install. It borrows the other packages of build/venv by
# their path, which leaves out the hook of the editable kvtrain there.
rm -rf build/bench-venv
scripts/install-wheel.sh build/bench-venv
packages() { "$1/bin/python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))'; }
packages build/venv >"$(packages build/bench-venv)/borrowed.pth"

as_root=()
[[ $EUID -eq 0 ]] || as_root=(sudo)
exec "${as_root[@]}" unshare --net --mount --pid --fork --kill-child --mount-proc \
  build/bench-venv/bin/python -B benchmarks/peers/compare.py "$@"
