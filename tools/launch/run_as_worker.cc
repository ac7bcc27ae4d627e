#include "tools/launch/run_as_worker.h"

#include "kvstore/base/status.h"
#include "tools/cli/server_flags.h"
#include "tools/launch/embedded_cluster.h"
#include "tools/launch/launch_flags.h"
#include "tools/launch/launcher.h"
#include "tools/process/process_group.h"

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
  KVTRAIN_ASSIGN(LaunchOptions options, ReadLaunchOptions(arguments, settings));
  options.as_one_program = true;
  options.command = {OwnProgram(), arguments.command};
  options.command.insert(options.command.end(), arguments.positionals.begin(),
                         arguments.positionals.end());
  for (const auto& [name, value] : arguments.flags) {
    if (name == "workers" || name == "servers" || name == "partitions" || name == "replicas" ||
        name == "min_workers" || name == "max_workers" || name == "max_servers" ||
        name == "max_restarts" || name == "metrics_port" || IsForServers(name))
      continue;
    options.command.push_back(absl::StrCat(Spelled(name), "=", value));
  }
  return Launch(options);
}

absl::Status RunAsWorker(const Arguments& arguments, const Environment& settings,
                         StoreChoice choice, const std::function<absl::Status(KVStore&)>& work) {
  choice.options.timeout = std::chrono::ceil<std::chrono::milliseconds>(settings.timeout);
  if (arguments.Has("metrics_port") && settings.scheduler.empty()) {
    return Invalid("--metrics-port needs a cluster; add --workers 1");
  }
  std::unique_ptr<EmbeddedCluster> cluster;
  if (settings.scheduler.empty()) {
    if (settings.num_workers.value_or(1) > 1) {
      return Invalid("KVTRAIN_NUM_WORKERS is set, but KVTRAIN_SCHEDULER is not");
    }
    KVTRAIN_ASSIGN(const std::optional<TorchrunVariables> torchrun, ReadTorchrunVariables());
    if (torchrun && torchrun->world_size > 1) {
      return Invalid("WORLD_SIZE is ", torchrun->world_size,
                     ", but no scheduler is named, so each process would work alone; use "
                     "--workers or `kvtrain launch` in place of torchrun");
    }
    KVTRAIN_ASSIGN(const JobShape shape, ReadJobShape({}));
    KVTRAIN_ASSIGN(const ServerLimits limits, ReadServerLimits(arguments, shape.servers));
    KVTRAIN_ASSIGN(cluster, EmbeddedCluster::Start(shape, settings.timeout,
                                                   EmbeddedCluster::Transport::kInProcess, limits));
    choice.options = cluster->ForWorker(0, choice.options);
  } else {
    KVTRAIN_ASSIGN(const Credentials credentials, FindCredentials(settings));
    choice.options.network = std::make_shared<Network>(credentials);
  }
  // Under ps-lite's launchers every role gets this command line, so server flags are allowed.
  KVTRAIN_ASSIGN(const PsLiteVariables ps_lite, ReadPsLiteVariables());
  for (const auto& [name, value] : arguments.flags) {
    if (!cluster && ps_lite.role.empty() && IsForServers(name))
      return Invalid("under a launcher, give ", Spelled(name), " to the launcher");
  }
  KVTRAIN_ASSIGN(const std::unique_ptr<KVStore> store, create(choice.type, choice.options));
  absl::Status status = work(*store);
  if (status.ok()) return store->close();
  store->abort(status);
  return status;
}

}  // namespace kvtrain
