#pragma once

#include <string>

#include "absl/status/status.h"
#include "tools/launch/remote/cluster.h"

namespace kvtrain {

// Copies the working folder, without the job's folder, to `cluster.folder` on every host. Nothing
// there is deleted. A SIGINT or SIGTERM gives an error and sets `interruption`.
absl::Status CopyWorkingFolder(const Cluster& cluster, const std::string& job_dir,
                               int& interruption);

}  // namespace kvtrain
