#pragma once

#include "absl/status/status.h"
#include "tools/launch/launch_options.h"

namespace kvtrain {

// Runs a job, with restarts, and returns its first failure. None of its processes is ever left
// running. On SIGINT, SIGTERM or SIGHUP it lets the workers save, and then dies of that signal.
absl::Status Launch(LaunchOptions options);

}  // namespace kvtrain
