#!/usr/bin/env bash
# Packs the release build into build/kvtrain-gpu-bundle.tar.gz, for a GPU host that has only CUDA.
set -euo pipefail
cd "$(dirname "$0")/../.."

build=build/release
name=kvtrain-gpu-bundle
bundle=build/$name
most_bytes=$((50 << 20))
programs=("$build"/{bin/kvtrain,tests/unit_tests,tests/threaded_tests,benchmarks/device_codecs})

if [[ ! -f $build/lib/libkvtrain_cuda.so ]]; then
  echo "The GPU library has not been built: nvcc must be on the PATH when CMake first runs." >&2
  exit 1
fi

rm -rf "$bundle"
mkdir -p "$bundle"/{bin,lib,benchmarks,tests/python}
cp "${programs[@]}" "$bundle/bin"
cp "$build/lib/libkvtrain_cuda.so" "$bundle/lib"
strip "$bundle"/bin/* "$bundle"/lib/*
cp scripts/gpu-bundle/run.sh "$bundle"
cp benchmarks/{compare_steps,torch_peers}.py "$bundle/benchmarks"
cp tests/python/test_cnn_parity.py "$bundle/tests/python"

# The C and C++ runtimes are the host's own, because its GPU driver was built against them.
ldd "${programs[@]}" | awk '$2 == "=>" { print $3 }' | sort -u |
  grep -Ev '/lib(c|m|mvec|dl|rt|pthread|resolv|stdc\+\+|gcc_s)\.so' |
  xargs cp --dereference --target-directory="$bundle/lib"

tar -C build -czf "$bundle.tar.gz" "$name"
bytes=$(stat --format=%s "$bundle.tar.gz")
echo "$bundle.tar.gz has $((bytes >> 20)) MiB. Unpack it on the GPU host and run $name/run.sh."
if ((bytes >= most_bytes)); then
  echo "That is over the limit of $((most_bytes >> 20)) MiB." >&2
  exit 1
fi
