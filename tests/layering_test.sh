#!/usr/bin/env bash
# Fails if an include points up the layers, so that no folders can form a circle. Runs in the
# repository's root.
set -euo pipefail

# Lowest first. A folder may include itself and those before it, unless `forbidden` says otherwise.
layers=(
  proto
  kernels kernels/{ops,cpu/simd,cpu/onednn,cpu,cuda,cuda/libraries,open}
  kvstore kvstore/{base,wire,transport/shm,transport,blob,format,job,membership,client,checkpoint}
  server/{storage/memory,storage/disk,storage,checkpoint,partition,replication} server
  scheduler
  worker worker/data/{text,columnar} worker/data worker/data/{batches,formats,tabular,load,follow}
  worker/{metrics,models/layers,models,report,loop,train,predict}
  tools/{process,cli,launch/remote,launch,http,observe,serve,commands} tools
  python/native python/native/predict
)
# Patterns of "including folder -> included folder".
forbidden=(
  'kernels* -> proto'
  'scheduler -> server*'
  'worker* -> server*'
  'worker* -> scheduler'
  'worker/loop -> worker/models*'
  'tools/process -> worker*'
  'tools/cli -> worker*'
  'tools/http -> worker*'
  'tools/launch* -> worker*'
)

declare -A height
for i in "${!layers[@]}"; do height[${layers[i]}]=$i; done

status=0
fail() {
  echo "$1"
  status=1
}
while IFS=: read -r file header; do
  from=${file%/*} to=${header%/*}
  if [[ ! -v height[$from] || ! -v height[$to] ]]; then
    fail "$file includes $header, and $0 does not list both folders"
  elif ((height[$to] > height[$from])); then
    fail "$file includes $header, which is in a higher layer"
  fi
  for pattern in "${forbidden[@]}"; do
    # shellcheck disable=SC2053  # It is meant as a pattern.
    if [[ "$from -> $to" == $pattern ]]; then fail "$file includes $header, against '$pattern'"; fi
  done
done < <(grep -roP '^#include "\K(?!absl/)[^"]+' kernels kvstore server scheduler worker tools python/native)
exit "$status"
