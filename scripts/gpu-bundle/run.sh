#!/usr/bin/env bash
# Tests and measures kvtrain on this host's GPU, within 8 minutes. `run.sh cpu` tries the bundle out
# on a host that has none. Each check runs even if an earlier one failed, and the last lines list
# what passed, failed and was skipped.
set -uo pipefail
cd "$(dirname "$0")" || exit

device=${1:-cuda}
python=${PYTHON:-python3}
deadline=470
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
results=()
status=0

# A host with PyTorch may have cuDNN and NCCL only among its Python packages.
wheels=$("$python" -c '
import glob, nvidia
print(*(d for p in nvidia.__path__ for d in glob.glob(p + "/*/lib")), sep=":")' 2>/dev/null)
libraries=$PWD/lib${wheels:+:$wheels}${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}:/usr/local/cuda/lib64
bundled=(env "LD_LIBRARY_PATH=$libraries")
export PATH=$PATH:/usr/local/cuda/bin PYTHONUNBUFFERED=1 KVTRAIN_TEST_NEEDS_GPU=1 NCCL_DEBUG=WARN

# Python starts the command through this, and so does not load the bundled libraries itself.
export KVTRAIN_BINARY=$scratch/kvtrain
printf '#!/usr/bin/env bash\nexec %s"$@"\n' "$(printf '%q ' "${bundled[@]}" "$PWD/bin/kvtrain")" \
  >"$KVTRAIN_BINARY"
chmod +x "$KVTRAIN_BINARY"

# check NAME SECONDS COMMAND...
check() {
  local name=$1 start=$SECONDS limit=$(($2 < deadline - SECONDS ? $2 : deadline - SECONDS))
  printf '\n== %s\n' "$name"
  if ((limit > 0)) && timeout --kill-after=3 "$limit" "${@:3}"; then
    results+=("passed   $name ($((SECONDS - start)) s)")
  else
    results+=("FAILED   $name ($((SECONDS - start)) of $limit s)")
    status=1
  fi
}

skip() { results+=("skipped  $1"); }

# A command that passes if the rest of its arguments succeed, and print a line that matches the first.
# shellcheck disable=SC2016
prints=(bash -c 'set -o pipefail; "${@:2}" 2>&1 | tee "$0" && grep -Eq "$1" "$0"' "$scratch/output")
train=("$KVTRAIN_BINARY" train --device "$device" --overwrite --job-dir "$scratch/job")

# learns NAME FLAGS...: the last epoch must get nearly all examples right.
learns() {
  check "train $1" 30 "${prints[@]}" '^epoch 3/3 .*accuracy (1|0\.9[5-9])' \
    "${train[@]}" --epochs 3 --valid-fraction 0.1 "${@:2}"
}

# IDX images of 8 by 8 with a bright row for each class, and LibSVM lines with a feature for each.
generate_data() {
  printf '\0\0\10\3\0\0\20\0\0\0\0\10\0\0\0\10' >"$scratch/a-images-idx3-ubyte"
  printf '\0\0\10\1\0\0\20\0' >"$scratch/a-labels-idx1-ubyte"
  LC_ALL=C awk -v to="$scratch/a" 'BEGIN {
    for (n = 0; n < 4096; n++) {
      label = 1 + n % 8
      printf "%c", label >>(to "-labels-idx1-ubyte")
      for (i = 0; i < 64; i++)
        printf "%c", 1 + int(rand() * 127) + 100 * (int(i / 8) + 1 == label) >>(to "-images-idx3-ubyte")
      print label, label ":1", 10 + int(rand() * 1000) ":1" >(to ".libsvm")
    }
  }'
}

command -v nvidia-smi >/dev/null && nvidia-smi -L
tests=(--gtest_brief=1 "--gtest_filter=*/$device")
check "kernel and layer tests" 60 "${bundled[@]}" bin/unit_tests "${tests[@]}"
check "store and trainer tests" 90 "${bundled[@]}" bin/threaded_tests "${tests[@]}"

generate_data
images=(--train "$scratch/a-images-idx3-ubyte")
learns "linear on images" --model linear "${images[@]}"
learns "linear on sparse examples" --model linear --train "$scratch/a.libsvm"
for model in fm deepfm dlrm; do
  learns "$model" --model "$model" --train "$scratch/a.libsvm" --compression 2bit-auto
done
learns "mlp" --model mlp "${images[@]}"
learns "cnn on 2 workers with 2bit-auto" --model cnn "${images[@]}" -n 2 --compression 2bit-auto
check "measuring the codecs (the figures are above)" 60 "${bundled[@]}" bin/device_codecs "$device"

if [[ $device == cuda ]]; then
  learns "cnn through NCCL" --model cnn "${images[@]}" --force-nccl
  # Together, these two leave the driver no code that it may load.
  check "a GPU without code is named" 20 "${prints[@]}" 'code for the .*, which needs' \
    bash -c '! "$@"' - env CUDA_FORCE_PTX_JIT=1 CUDA_DISABLE_PTX_JIT=1 "${train[@]}" "${images[@]}"
fi

pytest=(-m pytest -q -rsP -p no:cacheprovider)
if "$python" -c 'import pytest, torch' 2>/dev/null; then
  check "ten steps against PyTorch" 60 "$python" "${pytest[@]}" --noconftest \
    tests/python/test_cnn_parity.py -k "$device"
  check "measuring steps against PyTorch (the figures are above)" 120 \
    "$python" benchmarks/compare_steps.py --kvtrain "$KVTRAIN_BINARY" --device "$device"
else
  skip "the comparisons with PyTorch: $python lacks torch or pytest"
fi

with_package=("${bundled[@]}" "PYTHONPATH=$PWD/python" "$python")
if [[ $device == cuda ]] && "${with_package[@]}" -c 'import pytest, kvtrain.torch'; then
  check "CUDA tensors from Python" 90 "${with_package[@]}" "${pytest[@]}" tests/python/test_cuda.py
else
  skip "CUDA tensors from Python: they need a GPU, torch, pytest and a Python that the wheel fits"
fi

if [[ $device == cuda ]] && command -v compute-sanitizer >/dev/null; then
  # One test runs out of memory on purpose, and the libraries probe with calls that may fail.
  sanitizer=("${bundled[@]}" compute-sanitizer --error-exitcode 1 --report-api-errors no)
  check "kernel and layer tests under memcheck" 150 "${sanitizer[@]}" bin/unit_tests \
    --gtest_brief=1 '--gtest_filter=*/cuda:-*FiniteDifference*'
  check "store and trainer tests under memcheck" 90 "${sanitizer[@]}" bin/threaded_tests \
    --gtest_brief=1 '--gtest_filter=*GpuStore*/cuda:*Dropout*/cuda:*Concurrent*/cuda'
else
  skip "compute-sanitizer"
fi

printf '\n== after %d s\n' "$SECONDS"
printf '%s\n' "${results[@]}"
exit "$status"
