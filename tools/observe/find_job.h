#pragma once

#include <string>

#include "kvstore/base/time.h"
#include "kvstore/transport/network.h"
#include "proto/control.pb.h"
#include "tools/cli/arguments.h"

namespace kvtrain {

// How someone who is watching reaches a running job.
struct JobContact {
  std::string scheduler;
  Credentials credentials;
  Duration patience;
};

// From --scheduler, --job-dir, --timeout and the environment. A secret that a launcher has left in
// the job's folder comes before the environment's, and the user's private one comes last.
absl::StatusOr<JobContact> FindJob(const Arguments& arguments);

// A question gives nothing away. So if the job turns out to have no secret, and none was set, this
// drops the user's private one from `job` and asks again.
absl::StatusOr<proto::StatusReport> AskJob(JobContact& job);

}  // namespace kvtrain
