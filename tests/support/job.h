// Jobs whose workers are threads of the test.
#pragma once

#include <chrono>
#include <functional>
#include <string>

#include "kvstore/kvstore.h"
#include "tests/support/checks.h"
#include "tools/launch/embedded_cluster.h"

namespace kvtrain {

using namespace std::chrono_literals;

struct Job {
  int workers = 1;
  int servers = 2;
  std::string type = "dist_sync";
  Options options;
  // The workers need not close cleanly.
  bool may_fail = false;
  ServerLimits limits;
  EmbeddedCluster::Transport transport = EmbeddedCluster::Transport::kLoopback;
};

// Runs body(0) to body(count - 1) at once, and waits for them.
void InParallel(int count, const std::function<void(int)>& body);

// Runs `worker` for each rank, against a scheduler and servers on loopback.
void RunJob(const Job& job, const std::function<void(KVStore&)>& worker);

Floats Pulled(KVStore& kv, const std::string& key, size_t count, const PullOptions& options = {});

}  // namespace kvtrain
