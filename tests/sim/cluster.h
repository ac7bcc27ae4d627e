// Runs a whole job from the real protocol cores, one event at a time, with a virtual clock, a
// faulty network and processes that crash and freeze. A seed replays exactly.
#pragma once

#include <cstdint>
#include <functional>

#include "server/partition/thread_context.h"
#include "tests/sim/network.h"
#include "tests/sim/script.h"

namespace kvtrain::sim {

class BlockingWorker;

// What the workers do. It has either `write_script` or `program`.
struct Workload {
  proto::KeySpec::Mode mode = proto::KeySpec::SYNC;
  Options options;
  size_t workers = 1;
  // Fills in the script of a worker that has just come to the job, `late` or at its start.
  std::function<void(size_t rank, bool late, Script& script)> write_script;
  // Blocking code for each worker to run. The worker leaves the job when it returns.
  std::function<void(BlockingWorker& worker)> program;
  // Whether workers may be lost, as well as servers.
  bool elastic = false;
  // Whether the job may start with only some of its `workers`, which must be `elastic`.
  bool grows = false;

  // The remaining fields are for a `program`.
  size_t gather_piece_bytes = 0;
  // Whether workers save again when one of them is lost, as they do with --max-restarts.
  bool retries_saves = true;
  // Called whenever a program has run up to its next wait.
  std::function<void()> after_calls;
  // Makes what one server does for saves and loads.
  std::function<CheckpointOpRunner()> make_checkpoint_runner;
};

struct Outcome {
  // False if a crash took a partition's last copy, and the job failed saying so.
  bool finished = false;
  Tally tally;
  uint64_t trace = 0;
};

// Returns up to 5 workers for most seeds. One seed in 100 gets more, and one in 500 gets 64, with
// 16 servers.
size_t PickWorkers(uint64_t seed, size_t min_workers);

// Whether the seed's job is resized while it runs: for half of them, or with KVTRAIN_SIM_RESIZE=1
// for all.
bool Resizes(uint64_t seed);

// The seed picks the servers, queues, partitions, replicas, byte budget, faults, joins and drains.
// Any other error, a broken invariant or a job that does not end fails the test.
Outcome Simulate(uint64_t seed, const Workload& workload);

// Calls run(seed) for many seeds, and checks that every kind of fault fired. KVTRAIN_SIM_SEEDS sets
// how many, and KVTRAIN_SIM_FIRST_SEED where they start. Returns the sum of the tallies.
Tally ForManySeeds(const std::function<Outcome(uint64_t)>& run, uint64_t default_count = 100);

}  // namespace kvtrain::sim
