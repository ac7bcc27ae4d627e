#include "tools/launch/launch_flags.h"

#include "kvstore/base/status.h"
#include "tools/cli/job_flags.h"
#include "tools/cli/server_flags.h"

namespace kvtrain {

absl::StatusOr<LaunchOptions> ReadLaunchOptions(const Arguments& arguments,
                                                const Environment& settings,
                                                const std::optional<Cluster>& cluster) {
  LaunchOptions options{.job_dir = settings.job_dir,
                        .timeout = settings.timeout,
                        .secret = settings.secret,
                        .insecure = settings.insecure,
                        .shares_memory = settings.shares_memory,
                        .cluster = cluster};
  KVTRAIN_ASSIGN(options.shape, ReadJobShape(settings));
  KVTRAIN_ASSIGN(const ServerLimits limits, ReadServerLimits(arguments, options.shape.servers));
  // A server on another host counts the cores there.
  if (!cluster || arguments.Has("server_threads")) {
    options.server_flags.push_back(absl::StrCat("--server-threads=", limits.threads));
  }
  if (limits.memory) {
    options.server_flags.push_back(absl::StrCat("--server-memory=", *limits.memory));
  }
  if (!limits.disk.empty()) options.server_flags.push_back("--server-disk=" + limits.disk);
  for (const std::string& port : arguments.All("metrics_port")) {
    options.scheduler_flags = {"--metrics-port=" + port};
  }
  return options;
}

}  // namespace kvtrain
