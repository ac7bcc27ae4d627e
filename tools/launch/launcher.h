#pragma once

#include "absl/status/status.h"
#include "tools/launch/launch_options.h"

namespace kvtrain {

// Runs a job, and returns its first failure. Whatever happens, none of its processes is left
// running. On SIGINT, SIGTERM or SIGHUP it lets the workers save, and then takes the signal itself.
absl::Status Launch(LaunchOptions options);

}  // namespace kvtrain
