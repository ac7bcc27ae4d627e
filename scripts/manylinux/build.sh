#!/usr/bin/env bash
# build.sh 3.N compiles a wheel for that Python with what install.sh installed. repair.py finishes it.
set -euo pipefail
cd "$(dirname "$0")/../.."

folder=$PWD/build/manylinux
export CXX=$folder/toolchain/bin/x86_64-conda-linux-gnu-g++
export CUDAHOSTCXX=$CXX
export CMAKE_PREFIX_PATH=$folder/toolchain
export PKG_CONFIG_LIBDIR=$folder/toolchain/lib/pkgconfig

"$folder/python$1/bin/python" -m pip wheel --quiet --no-build-isolation --no-deps \
  -Cbuild-dir="$folder/build$1" --wheel-dir "$folder/unrepaired" .
