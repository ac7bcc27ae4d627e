#pragma once

#include "absl/status/status.h"
#include "proto/control.pb.h"
#include "tools/launch/job_folder_lock.h"
#include "tools/launch/launch_options.h"

namespace kvtrain {

struct JobOutcome {
  // Unavailable if a process was lost, so that starting the whole job again may succeed.
  absl::Status status;
  // The SIGINT, SIGTERM or SIGHUP that ended the job, or 0.
  int interruption = 0;
  // Whether any worker got beyond setting up.
  bool trained = false;
};

// Runs a job's processes until the job finishes, fails or is stopped by a signal, and leaves none
// running. Each process that is replaced is taken off `restarts_left`. `size` is as in Scaler.
JobOutcome RunJobOnce(const LaunchOptions& options, const JobFolderLock& folder_lock,
                      int& restarts_left, proto::ScaleRequest& size);

}  // namespace kvtrain
