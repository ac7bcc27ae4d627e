#!/usr/bin/env bash
# Checks that MXNet 1.9.1 and kvtrain give the same values for the same pushes, under dist_sync on
# 2 workers and 2 servers. Run `make python` first. MXNet needs x86-64 and Python 3.11 or older.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
cd "$here/../.."

mxnet=build/mxnet-venv
if [[ ! -e $mxnet/installed ]]; then
  "${MXNET_PYTHON:-python3}" -m venv "$mxnet"
  "$mxnet/bin/pip" install --quiet mxnet==1.9.1 numpy==1.23.5
  touch "$mxnet/installed"
fi

results=$(mktemp -d)
trap 'rm -rf "$results"' EXIT

"$mxnet/bin/python" "$here/on_mxnet.py" "$results"
build/venv/bin/kvtrain launch -n 2 -s 2 --timeout 60 -- \
  build/venv/bin/python "$here/on_kvtrain.py" "$results"
build/venv/bin/python "$here/pushes.py" "$results"
