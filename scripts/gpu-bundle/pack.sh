#!/usr/bin/env bash
# pack.sh WHEEL packs the release build into build/kvtrain-gpu-bundle.tar.gz, for a GPU host that
# has only CUDA. The wheel is one without its libraries, which the bundle has already.
set -euo pipefail
wheel=$(realpath "$1")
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
cp tests/python/{conftest,test_cnn_parity,test_cuda,torch_cases}.py "$bundle/tests/python"
python3 -m zipfile --extract "$wheel" "$bundle/python"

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
