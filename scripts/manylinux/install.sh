#!/usr/bin/env bash
# Installs from conda-forge, under build/manylinux:
#   toolchain   GCC, glibc 2.28 and the libraries that the wheels carry
#   oldest      the oldest C++ runtime that manylinux_2_28 lets a host have
set -euo pipefail
cd "$(dirname "$0")/../.."

conda=(build/venv/bin/python scripts/install_conda.py)
toolchain=build/manylinux/toolchain
rm -rf build/manylinux
# The packages' licences are only in the cache, so it must last as long as they do.
export RATTLER_CACHE_DIR=$PWD/build/manylinux/packages

# libstdcxx=14 keeps out libraries from a later GCC, whose runtime repair.py would lack.
# OpenBLAS is bare, since its package would replace GCC's OpenMP with LLVM's.
"${conda[@]}" $toolchain \
  gxx_impl_linux-64=14.3 libstdcxx=14.3 libgfortran5=14.3 '_openmp_mutex ==4.5 *_gnu' \
  sysroot_linux-64=2.28 cppzmq=4.11 gflags=2.2 glog=0.6 libabseil=20240722 libboost-headers=1.83 \
  libhwy=1.2 libprotobuf=3.21 libsodium=1.0 libutf8proc=2.11 nlohmann_json=3.11 \
  'onednn ==3.12.1 omp_*' openssl=3.5 prometheus-cpp=1.3 'rocksdb ==9.10.0 *_default' simdjson=3.12 \
  xxhash=0.8 zlib=1.3 zstd=1.5 \
  --bare 'libopenblas ==0.3.34 openmp_*_0' 'openblas ==0.3.34 openmp_*_0'
"${conda[@]}" build/manylinux/oldest libgcc-ng=7.5 libstdcxx-ng=7.5

# conda-forge lacks libcsv, and Debian's build asks nothing new of glibc.
cp /usr/include/csv.h $toolchain/include
cp --no-dereference /usr/lib/x86_64-linux-gnu/libcsv.so* $toolchain/lib
