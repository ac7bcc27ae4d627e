// The second driver of the cores: a whole job on one thread, with a virtual clock, a faulty network
// and processes that crash and freeze. A seed replays exactly.
#pragma once

#include <cstdint>
#include <functional>

#include "tests/sim/network.h"
#include "tests/sim/script.h"

namespace kvtrain::sim {

struct Workload {
  proto::KeySpec::Mode mode = proto::KeySpec::SYNC;
  Options options;
  size_t workers = 1;
  // Fills in the script of a worker that has just joined the job, `late` or at its start.
  std::function<void(size_t rank, bool late, Script& script)> write;
  // Whether workers may be lost too.
  bool elastic = false;
};

struct Outcome {
  // Otherwise a crash took a partition's last copy, and the job failed saying so.
  bool finished = false;
  Tally tally;
  uint64_t trace = 0;
};

// Mostly a few. One seed in 100 has more, and one in 500 has 64, with 16 servers.
size_t PickWorkers(uint64_t seed, size_t least);

// The seed picks the servers, partitions, replicas, byte budget and faults. Any other error, a
// broken invariant or a job that does not end fails the test.
Outcome Simulate(uint64_t seed, const Workload& workload);

// Calls run(seed) for many seeds, and checks that every kind of fault fired. KVTRAIN_SIM_SEEDS sets
// how many, and KVTRAIN_SIM_FIRST_SEED where they start. Returns the sum of the tallies.
Tally ForManySeeds(const std::function<Outcome(uint64_t)>& run);

}  // namespace kvtrain::sim
