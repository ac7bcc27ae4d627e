#!/usr/bin/env bash
# Shows that the simulator finds bugs: breaks one safeguard at a time in a copy of the tree, and
# demands that the simulator notice. The argument is a folder for the copy; others go to CMake.
set -euo pipefail
copy=${1:?usage: sabotage.sh NEW_FOLDER [CMAKE_OPTION...]}
shift
git clone --quiet "$(dirname "$0")/../.." "$copy"
cd "$copy"
cmake --preset release -DKVTRAIN_CUDA=OFF "$@" >/dev/null

# Arguments: what is broken, the file, the sed script, and what the simulator must say.
sabotage() {
  sed -i "$3" "$2"
  if git diff --quiet; then
    echo "$1: $2 no longer has the line to break"
    exit 1
  fi
  cmake --build --preset release --target sim_tests >/dev/null
  if KVTRAIN_SIM_SEEDS=1000 build/release/tests/sim_tests --gtest_fail_fast >sim.log ||
    ! grep -m 1 -E "$4" sim.log; then
    echo "$1: not noticed; see $copy/sim.log"
    exit 1
  fi
  echo "$1: noticed; $(grep -m 1 'replay with' sim.log)"
  git checkout --quiet "$2"
}

sabotage de-duplication server/partition/partition.cc \
  's/const bool fresh = .*;/const bool fresh = true;/' 'taken twice'
sabotage fencing server/replication/follower.cc \
  's/entry.incarnation() != assignment_.ServerIncarnation(primary)/false/' 'two primaries'
sabotage 'the wait for the backup' server/replication/leader.cc \
  's/ && held_.front().turn < oldest_open//' 'lacks an acknowledged part'
sabotage 'a gather in a snapshot' server/partition/partition_snapshot.cc \
  's/KVTRAIN_TRY(shard.store->Load(gathered, .*//' 'last_gather gave a stale result'
sabotage 'whole entries' kvstore/client/gather_operation.cc \
  's/entries_\[rank\].reset();/totals_[rank] = 0;/' 'a damaged entry'
sabotage 'the load on backups' server/partition/partition.cc \
  's/Request::LOAD ? fresh :/Request::LOAD ? fresh \&\& is_primary_ :/' 'after a load'
