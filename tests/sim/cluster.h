// The second driver of the cores: a whole job on one thread, with a virtual clock and a faulty
// network. A seed replays exactly.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <string>
#include <vector>

#include "kvstore/client/catalog.h"
#include "tests/sim/network.h"

namespace kvtrain::sim {

// One call that a worker makes.
struct Call {
  std::function<Catalog::Prepared(Catalog&)> start;
  // Runs when the operation has completed.
  std::function<void(Operation&)> check;
  // Whether the worker then waits for all that it has started.
  bool waits = false;
};

// A worker's calls, in order. The simulator adds its leave.
struct Script {
  void Add(Call call) { calls.push_back(std::move(call)); }
  void DeclareKey(const std::string& name, const std::vector<float>& value);
  void DeclareTable(const std::string& name, const TableOptions& options);
  void Control(proto::Request::Action action);

  std::deque<Call> calls;
};

struct Outcome {
  FaultCounts faults;
  uint64_t retries = 0;
  uint64_t trace = 0;
};

// Runs a worker for each script, on a number of servers and partitions and with a byte budget that
// the seed picks. Any error, or a job that does not end, fails the test.
Outcome Simulate(uint64_t seed, proto::KeySpec::Mode mode, Options options,
                 std::vector<Script> scripts);

// Calls run(seed) for many seeds, and checks that every kind of fault fired. KVTRAIN_SIM_SEEDS sets
// how many, and KVTRAIN_SIM_FIRST_SEED where they start.
void ForManySeeds(const std::function<Outcome(uint64_t)>& run);

}  // namespace kvtrain::sim
