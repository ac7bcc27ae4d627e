#!/usr/bin/env bash
# Runs the simulator on the thousands of seeds from FIRST to LAST (0 and 99), all with joins and
# drains. Each thousand goes to the next workload in turn.
set -euo pipefail
cd "$(dirname "$0")/../.."

# The quick ones come more often.
workloads=(SyncPulls WorkersComeAndGo AsyncApplies SspAlso CheckpointsKeep
  SavesAndLoadsSurvive WorkersComeAndGo AsyncApplies SspAlso EveryCallerGathers
  APrefetchedCollection WorkersComeAndGo AsyncApplies SyncPulls EveryCallerGathers
  WorkersComeAndGo SyncPulls WorkersComeAndGo AsyncApplies SspAlso)

run_thousand() {
  local output
  output=$(KVTRAIN_SIM_RESIZE=1 KVTRAIN_SIM_FIRST_SEED=$(($1 * 1000)) KVTRAIN_SIM_SEEDS=1000 \
    build/release/tests/sim_tests --gtest_filter="Simulator.$2*") || {
    echo "$output"
    return 1
  }
  echo "from seed $(($1 * 1000)), $2: $(grep 'servers that left' <<<"$output")"
}
export -f run_thousand

for thousand in $(seq "${1:-0}" "${2:-99}"); do
  echo "$thousand ${workloads[thousand % ${#workloads[@]}]}"
done | xargs -P "$(nproc)" -L 1 bash -c 'run_thousand "$@"' -
