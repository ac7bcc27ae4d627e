// The flags that several commands share.
#pragma once

#include <gflags/gflags.h>

#include <string>
#include <vector>

#include "kvstore/job/environment.h"
#include "kvstore/options.h"
#include "scheduler/job_shape.h"
#include "tools/cli/arguments.h"

DECLARE_string(compression);
DECLARE_bool(json);
DECLARE_uint64(seed);

namespace kvtrain {

// The environment, overridden by --scheduler, --rank, --workers, --servers, --job-dir, --timeout
// and --insecure.
absl::StatusOr<Environment> ReadJobSettings(const Arguments& arguments);

// Adds the flags that every command which starts a cluster takes.
std::vector<std::string> WithLauncherFlags(std::vector<std::string> flags);

// The address of the scheduler that is named or, failing that, of the one that runs in the job's
// folder or starts there within `timeout`.
absl::StatusOr<std::string> FindScheduler(const Environment& settings, Duration timeout);

// A number of workers or servers that is not given is 1.
absl::StatusOr<JobShape> ReadJobShape(const Environment& settings);

// The store type of --mode, and the options that go with it.
struct StoreChoice {
  std::string type;
  Options options;
};
absl::StatusOr<StoreChoice> ReadStoreChoice(const Arguments& arguments);

absl::StatusOr<Compression> ReadCompression(const Arguments& arguments);

}  // namespace kvtrain
