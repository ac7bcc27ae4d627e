// How `train` and `bench` start or join a cluster.
#pragma once

#include <functional>

#include "kvstore/kvstore.h"
#include "tools/cli/job_flags.h"

namespace kvtrain {

// Whether the arguments ask for a cluster of processes on this host.
bool WantsCluster(const Arguments& arguments);

// Starts that cluster, with the same command as each worker.
absl::Status RelaunchAsCluster(const Arguments& arguments, const Environment& settings);

// Calls `work` with a store of the launcher's job or, without a launcher, of an embedded cluster.
// If `work` fails, so does the job.
absl::Status RunAsWorker(const Arguments& arguments, const Environment& settings,
                         StoreChoice choice, const std::function<absl::Status(KVStore&)>& work);

}  // namespace kvtrain
