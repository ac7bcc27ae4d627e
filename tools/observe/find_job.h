#pragma once

#include <string>

#include "kvstore/base/time.h"
#include "kvstore/transport/network.h"
#include "proto/control.pb.h"
#include "tools/cli/arguments.h"

namespace kvtrain {

// How `status` and `diagnose` reach a running job.
struct JobEndpoint {
  std::string scheduler;
  Credentials credentials;
  Duration timeout;
};

// Finds the job from --scheduler, --job-dir, --timeout and the environment. A secret that a
// launcher stored in the job's folder is tried first, then the environment's, then the user's
// private one.
absl::StatusOr<JobEndpoint> FindJob(const Arguments& arguments);

// A status query reveals nothing. So if the job turns out to be insecure and the user set no
// secret, this drops the private secret from `job` and asks again.
absl::StatusOr<proto::StatusReport> QueryJobStatus(JobEndpoint& job);

}  // namespace kvtrain
