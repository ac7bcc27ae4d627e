#pragma once

#include <map>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "kvstore/base/time.h"
#include "scheduler/job_shape.h"

namespace kvtrain {

struct LaunchOptions {
  using Variables = std::map<std::string, std::string>;

  JobShape shape;
  std::vector<std::string> server_flags;
  // What each worker runs.
  std::vector<std::string> command;
  // If it is set, every process's output is kept in its logs folder.
  std::string job_dir;
  Duration timeout{};
  Variables scheduler_environment;
  Variables server_environment;
  Variables worker_environment;
  // The workers are this program, and the user should see one program: worker 0 gets the standard
  // output, and of the rest only warnings and the first error are shown.
  bool as_one_program = false;
};

// Runs a job as processes of this host, and returns its first failure. Whatever happens, none of
// them is left running. On SIGINT or SIGTERM it ends them and then takes the signal itself.
absl::Status LaunchLocally(const LaunchOptions& options);

// The path of this executable.
std::string OwnProgram();

}  // namespace kvtrain
