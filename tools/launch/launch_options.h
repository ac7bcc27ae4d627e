#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "kvstore/base/time.h"
#include "scheduler/job_shape.h"
#include "tools/launch/remote/cluster.h"

namespace kvtrain {

struct LaunchOptions {
  using Variables = std::map<std::string, std::string>;

  JobShape shape;
  std::vector<std::string> scheduler_flags;
  std::vector<std::string> server_flags;
  // What each worker runs.
  std::vector<std::string> command;
  // If it is set, every process's output is kept in its logs folder.
  std::string job_dir;
  Duration timeout{};
  // If there is none, the launcher makes one, unless the job is `insecure`.
  std::string secret;
  bool insecure = false;
  bool shares_memory = true;
  Variables scheduler_environment;
  Variables server_environment;
  Variables worker_environment;
  // The workers are kvtrain itself, and the user should see one program. They write to the standard
  // output directly, and of their other output only warnings and the first error are shown.
  bool as_one_program = false;
  // Where servers and workers run, if not on this host. The scheduler always runs here.
  std::optional<Cluster> cluster;
};

}  // namespace kvtrain
