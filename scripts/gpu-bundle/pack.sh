#!/usr/bin/env bash
# pack.sh WHEEL... packs the release build into build/kvtrain-gpu-bundle.tar.gz, for a GPU host that
# has only PyTorch. The wheels are ones without their libraries, each for another Python.
set -euo pipefail
mapfile -t wheels < <(realpath "$@")
cd "$(dirname "$0")/../.."

build=build/release
name=kvtrain-gpu-bundle
bundle=build/$name
package=$bundle/python/kvtrain
most_bytes=$((56 << 20))
programs=("$build"/{bin/kvtrain,tests/unit_tests,tests/threaded_tests,benchmarks/device_codecs})
export PATH=$PWD/build/venv/bin:$PATH

if [[ ! -f $build/lib/libkvtrain_cuda.so ]]; then
  echo "The GPU library has not been built: nvcc must be on the PATH when CMake first runs." >&2
  exit 1
fi

rm -rf "$bundle"
mkdir -p "$bundle"
for wheel in "${wheels[@]}"; do python3 -m zipfile --extract "$wheel" "$bundle/python"; done
install --strip "${programs[@]}" "$package/bin"
cp scripts/gpu-bundle/run.sh "$bundle"
cp --parents benchmarks/{*.py,peers/programs/gloo_exit.py} tests/python/*.py "$bundle"
cp tests/support/s3_server.py "$bundle/tests/python"

# The C and C++ runtimes are the host's own, because its GPU driver was built against them.
ldd "${programs[@]}" "$package"/_*.so | awk '$2 == "=>" { print $3 }' | sort -u |
  grep -Ev '/lib(c|m|mvec|dl|rt|pthread|resolv|stdc\+\+|gcc_s)\.so' |
  xargs cp --dereference --target-directory="$package/lib"
# An RPATH, unlike a RUNPATH, also finds the libraries' own libraries.
# shellcheck disable=SC2016
patchelf --force-rpath --set-rpath '$ORIGIN/../lib:$ORIGIN/lib' "$package"/bin/* "$package"/_*.so

tar -C build -czf "$bundle.tar.gz" "$name"
bytes=$(stat --format=%s "$bundle.tar.gz")
echo "$bundle.tar.gz has $((bytes >> 20)) MiB. Unpack it on the GPU host and run $name/run.sh."
if [[ ! -f $package/_core.abi3.so ]]; then
  echo "It fits only this version of Python. BUNDLE_PYTHON=python3.12 adds 3.12 and all later ones."
fi
if ((bytes >= most_bytes)); then
  echo "That is over the limit of $((most_bytes >> 20)) MiB." >&2
  exit 1
fi
