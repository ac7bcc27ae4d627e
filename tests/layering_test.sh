#!/usr/bin/env bash
# Fails if a folder includes one that is not below it. Runs in the repository's root.
set -euo pipefail

declare -A may_include=(
  [kernels]="kernels"
  [kvstore]="kvstore|kernels|proto"
  [scheduler]="scheduler|kvstore|kernels|proto"
  [server]="server|kvstore|kernels|proto"
  [worker]="worker|kvstore|kernels|proto"
  [tools]="tools|scheduler|server|worker|kvstore|kernels|proto"
  [python]="python|tools|worker|kvstore|kernels"
)

status=0
for folder in "${!may_include[@]}"; do
  includes=$(grep -rn '^#include "' "$folder")
  if grep -vE "#include \"(absl|${may_include[$folder]})/" <<<"$includes"; then
    echo "$folder/ may include only ${may_include[$folder]}"
    status=1
  fi
done
exit "$status"
