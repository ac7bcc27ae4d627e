#include "tools/launch/run_as_worker.h"

#include "kvstore/base/status.h"
#include "tools/cli/server_flags.h"
#include "tools/launch/embedded_cluster.h"
#include "tools/launch/local_launcher.h"

namespace kvtrain {
namespace {

bool IsForServers(const std::string& flag) { return flag.starts_with("server_"); }

}  // namespace

bool WantsCluster(const Arguments& arguments) {
  return arguments.Has("workers") || arguments.Has("servers");
}

absl::Status RelaunchAsCluster(const Arguments& arguments, const Environment& settings) {
  if (!settings.scheduler.empty()) {
    return Invalid("under a launcher this is one worker, so leave out --workers and --servers");
  }
  LaunchOptions options{.command = {OwnProgram(), arguments.command},
                        .job_dir = settings.job_dir,
                        .timeout = settings.timeout,
                        .as_one_program = true};
  KVTRAIN_ASSIGN(options.shape, ReadJobShape(settings));
  KVTRAIN_ASSIGN(const ServerLimits limits, ReadServerLimits(arguments, options.shape.servers));
  options.server_flags = AsFlags(limits);
  options.command.insert(options.command.end(), arguments.words.begin(), arguments.words.end());
  for (const auto& [name, value] : arguments.flags) {
    if (name == "workers" || name == "servers" || name == "partitions" || name == "replicas" ||
        name == "min_workers" || name == "max_restarts" || IsForServers(name))
      continue;
    options.command.push_back(absl::StrCat(Spelled(name), "=", value));
  }
  return LaunchLocally(options);
}

absl::Status RunAsWorker(const Arguments& arguments, const Environment& settings,
                         StoreChoice choice, const std::function<absl::Status(KVStore&)>& work) {
  choice.options.timeout = std::chrono::ceil<std::chrono::milliseconds>(settings.timeout);
  std::unique_ptr<EmbeddedCluster> cluster;
  if (settings.scheduler.empty()) {
    if (settings.num_workers.value_or(1) > 1) {
      return Invalid("KVTRAIN_NUM_WORKERS is set, but KVTRAIN_SCHEDULER is not");
    }
    KVTRAIN_ASSIGN(const JobShape shape, ReadJobShape({}));
    KVTRAIN_ASSIGN(const ServerLimits limits, ReadServerLimits(arguments, shape.servers));
    KVTRAIN_ASSIGN(cluster, EmbeddedCluster::Start(shape, settings.timeout,
                                                   EmbeddedCluster::Transport::kInProcess, limits));
    choice.options = cluster->ForWorker(0, choice.options);
  }
  for (const auto& [name, value] : arguments.flags) {
    if (!cluster && IsForServers(name))
      return Invalid("under a launcher, give ", Spelled(name), " to the launcher");
  }
  KVTRAIN_ASSIGN(const std::unique_ptr<KVStore> store, create(choice.type, choice.options));
  absl::Status status = work(*store);
  if (status.ok()) return store->close();
  store->abort(status);
  return status;
}

}  // namespace kvtrain
