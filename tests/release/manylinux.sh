#!/usr/bin/env bash
# manylinux.sh 3.N... tests the wheels of `make manylinux` with each of those Pythons.
set -euo pipefail
cd "$(dirname "$0")/../.."

folder=build/manylinux/venvs
rm -rf $folder
for python in "$@"; do
  PATH=$PWD/build/manylinux/python$python/bin:$PATH \
    scripts/install-wheel.sh "$folder/$python" parquet,s3 dist/manylinux
done
tests/cluster/run.sh tests/release/test_manylinux.py

# The wheels carry other versions of the libraries than `make test` uses. These tests reach each of
# them, on this host, and borrow PyTorch and pytest from build/venv.
venv=$folder/host
scripts/install-wheel.sh $venv parquet dist/manylinux
packages() { "$1/bin/python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))'; }
packages build/venv >"$(packages $venv)/borrowed.pth"
tag=$($venv/bin/python -c 'import sys; print(f"cp3{min(sys.version_info.minor, 12)}")')
KVTRAIN_TEST_WHEEL="dist/manylinux/*-$tag-*.whl" KVTRAIN_BINARY=$(packages $venv)/kvtrain/bin/kvtrain \
  $venv/bin/python -m pytest -k 'not source_install' \
  tests/python/test_{cnn_parity,columnar,compression,errors,nvidia_wheels,ops,packaging}.py \
  tests/python/test_{predictor,released_files,serve,server_disk,store,torch_parity}.py
