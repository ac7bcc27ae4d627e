#!/usr/bin/env bash
# Tests and measures kvtrain on this host's GPU, within 9 minutes. `run.sh cpu` tries the bundle out
# on a host that has none. The tests run side by side, and then the measurements one at a time. Each
# runs even if another failed, and the last lines list the results. LOGS names a folder for all output.
set -uo pipefail
cd "$(dirname "$0")" || exit

device=${1:-cuda}
python=${PYTHON:-python3}
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
logs=${LOGS:-$scratch}
mkdir -p "$logs"
: >"$logs/tests.log"
bin=$PWD/python/kvtrain/bin
side_by_side=$((($(nproc) + 1) / 2))
checks=0

export PATH=$PATH:/usr/local/cuda/bin PYTHONPATH=$PWD/python PYTHONUNBUFFERED=1
export KVTRAIN_BINARY=$bin/kvtrain KVTRAIN_TEST_NEEDS_GPU=1 NCCL_DEBUG=WARN GLOO_SOCKET_IFNAME=lo
# The test programs are not started by Python, which tells the command this.
KVTRAIN_NVIDIA_PATH=$("$python" -c 'import nvidia; print(*nvidia.__path__, sep=":")' 2>/dev/null)
export KVTRAIN_NVIDIA_PATH

# attempt NAME SECONDS COMMAND... records the result. It ends by $deadline.
attempt() {
  local name=$1 start=$SECONDS limit=$(($2 < deadline - SECONDS ? $2 : deadline - SECONDS))
  printf '\n== %s\n' "$name"
  if ((limit > 0)) && timeout --kill-after=3 "$limit" "${@:3}" 2>&1; then
    echo "passed   $name ($((SECONDS - start)) s)" >>"$scratch/results"
  else
    echo "FAILED   $name ($((SECONDS - start)) of $limit s)" >>"$scratch/results"
    return 1
  fi
}

# As attempt, but in the background. It prints only the end of a failure's output.
check() {
  local log=$scratch/check-$((++checks))
  while (($(jobs -rp | wc -l) >= side_by_side)); do wait -n; done
  {
    attempt "$@" >"$log" || printf '\n== %s\n%s\n' "$1" "$(tail -n +3 "$log" | tail -c 2000)"
    cat "$log" >>"$logs/tests.log"
  } &
}

measure() { attempt "$@" | tee -a "$logs/figures.log"; }
skip() { echo "skipped  $1" >>"$scratch/results"; }

# A command that passes if the rest of its arguments succeed, and print a line that matches the first.
# shellcheck disable=SC2016
prints=(bash -c 'set -o pipefail; "$@" 2>&1 | awk -v line="$0" \
  "{ print } \$0 ~ line { found = 1 } END { exit !found }"')
train=("$KVTRAIN_BINARY" train --device "$device")

# learns NAME FLAGS...: the last epoch must get nearly all examples right.
learns() {
  check "train $1" 60 "${prints[@]}" '^epoch 3/3 .*accuracy (1|0[.]9[5-9])' \
    "${train[@]}" --job-dir "$scratch/job-$checks" --epochs 3 --valid-fraction 0.1 "${@:2}"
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

deadline=240
command -v nvidia-smi >/dev/null && nvidia-smi --query-gpu=name,driver_version --format=csv,noheader
measure "the host and its libraries" 40 "$KVTRAIN_BINARY" diagnose

# Without this, PyTorch's tests of a GPU would be skipped, and seem to pass.
has_package=false
attempt "PyTorch, pytest and the package work on $device" 60 "$python" -c \
  "import pytest, torch, kvtrain.torch; torch.ones(1, device='$device')" && has_package=true

# The longest tests start first.
if [[ $device == cuda ]] && command -v compute-sanitizer >/dev/null; then
  # One test runs out of memory on purpose, and the libraries probe with calls that may fail.
  sanitizer=(compute-sanitizer --error-exitcode 1 --report-api-errors no)
  check "kernel and layer tests under memcheck" 220 "${sanitizer[@]}" "$bin/unit_tests" \
    --gtest_brief=1 '--gtest_filter=*/cuda:-*FiniteDifference*'
  check "store and trainer tests under memcheck" 220 "${sanitizer[@]}" "$bin/threaded_tests" \
    --gtest_brief=1 '--gtest_filter=*GpuStore*/cuda:*Dropout*/cuda:*Concurrent*/cuda'
else
  skip "compute-sanitizer"
fi

tests=(--gtest_brief=1 "--gtest_filter=*/$device")
check "store and trainer tests" 220 "$bin/threaded_tests" "${tests[@]}"
check "kernel and layer tests" 220 "$bin/unit_tests" "${tests[@]}"

if $has_package; then
  pytest=("$python" -m pytest -q -rs -p no:cacheprovider -k "$device or cuda")
  check "CUDA tensors in the store, the optimizer and tables" 200 "${pytest[@]}" \
    tests/python/test_cuda*.py
  check "sparse products of tensors" 120 "${pytest[@]}" tests/python/test_ops.py
  check "ten steps of cnn beside PyTorch" 120 "${pytest[@]}" -k "$device" \
    tests/python/test_cnn_parity.py
fi

generate_data
images=(--train "$scratch/a-images-idx3-ubyte")
learns "linear on images" --model linear "${images[@]}"
learns "linear on sparse examples" --model linear --train "$scratch/a.libsvm"
for model in fm deepfm dlrm; do
  learns "$model" --model "$model" --train "$scratch/a.libsvm" --compression 2bit-auto
done
learns "mlp" --model mlp "${images[@]}"
learns "cnn on 2 workers with 2bit-auto" --model cnn "${images[@]}" -n 2 --compression 2bit-auto
if [[ $device == cuda ]]; then
  learns "cnn through NCCL" --model cnn "${images[@]}" --force-nccl
  # Together, these two leave the driver no code that it may load.
  check "a GPU without code is named" 30 "${prints[@]}" 'code for the .*, which needs' \
    bash -c '! "$@"' - env CUDA_FORCE_PTX_JIT=1 CUDA_DISABLE_PTX_JIT=1 "${train[@]}" \
    --job-dir "$scratch/job" "${images[@]}"
fi
wait

deadline=530
steps=(--aim 1.5) transformer=() scaling=()
if [[ $device == cpu ]]; then
  steps=(--steps 20 --rounds 1)
  transformer=(--width 32 --length 16 --steps 3)
  scaling=(--threads 1 2 --workers 2 --rounds 2)
fi
measure "measuring the codecs, whose aim is 80% of a copy" 40 "$bin/device_codecs" "$device"
if $has_package; then
  measure "measuring built-in models against eager PyTorch" 110 "$python" \
    benchmarks/compare_steps.py --kvtrain "$KVTRAIN_BINARY" --device "$device" "${steps[@]}"
  measure "measuring a transformer against DDP" 90 "$KVTRAIN_BINARY" launch -n 2 -s 2 -- \
    "$python" benchmarks/transformer_step.py --device "$device" "${transformer[@]}"
fi
measure "measuring a server's threads" 120 "$python" benchmarks/server_scaling.py \
  --kvtrain "$KVTRAIN_BINARY" "${scaling[@]}"

printf '\n== after %d s\n' "$SECONDS"
tee "$logs/results.log" <"$scratch/results"
! grep -q ^FAILED "$scratch/results"
