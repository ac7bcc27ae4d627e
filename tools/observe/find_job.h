#pragma once

#include <string>

#include "kvstore/base/time.h"
#include "kvstore/net/network.h"
#include "tools/cli/arguments.h"

namespace kvtrain {

// How someone who is watching reaches a running job.
struct JobContact {
  std::string scheduler;
  Credentials credentials;
  Duration patience;
};

// From --scheduler, --job-dir, --timeout and the environment. A secret that a launcher has left in
// the job's folder comes before the environment's.
absl::StatusOr<JobContact> FindJob(const Arguments& arguments);

}  // namespace kvtrain
