#include "kvstore/base/status.h"
#include "kvstore/net/address.h"
#include "scheduler/scheduler.h"
#include "server/server.h"
#include "tools/cli/console.h"
#include "tools/cli/job_flags.h"
#include "tools/cli/server_flags.h"
#include "tools/commands/commands.h"
#include "worker/report/job_folder.h"

DEFINE_string(bind, "127.0.0.1", "HOST: the address to listen on (127.0.0.1)");
DEFINE_int32(port, 0, "PORT: the port to listen on (any, or for a scheduler KVTRAIN_SCHEDULER's)");
DEFINE_string(advertise, "", "HOST[:PORT]: what others dial, if not the address listened on");

namespace kvtrain {
namespace {

absl::StatusOr<ListenOptions> ReadListenOptions(const Environment& settings, int port) {
  KVTRAIN_TRY(CheckRange("port", port, 0, 65535));
  return ListenOptions{HostPort{FLAGS_bind, port}.ToString(), settings.insecure};
}

absl::Status RunScheduler(const Arguments& arguments) {
  KVTRAIN_ASSIGN(const Environment settings, ReadJobSettings(arguments));
  if (!settings.num_workers || !settings.num_servers) {
    return Invalid(
        "--workers and --servers are needed, or KVTRAIN_NUM_WORKERS and "
        "KVTRAIN_NUM_SERVERS");
  }
  int port = FLAGS_port;
  if (!arguments.Has("port") && !settings.scheduler.empty()) {
    KVTRAIN_ASSIGN(const HostPort named, HostPort::Parse(settings.scheduler));
    port = named.port;
  }
  SchedulerOptions options{.timeout = settings.timeout, .on_warning = PrintWarning};
  KVTRAIN_ASSIGN(options.listen, ReadListenOptions(settings, port));
  KVTRAIN_ASSIGN(options.shape, ReadJobShape(settings));

  Network network;
  KVTRAIN_ASSIGN(const std::unique_ptr<Scheduler> scheduler, Scheduler::Open(network, options));
  const std::string address = Advertised(scheduler->address(), FLAGS_advertise);
  KVTRAIN_TRY(job_folder::PublishSchedulerAddress(settings.job_dir, address));
  PrintLine(kListeningPrefix + address);
  absl::Status outcome = scheduler->Run();
  job_folder::RemoveSchedulerAddress(settings.job_dir);
  return outcome;
}

absl::Status RunServer(const Arguments& arguments) {
  KVTRAIN_ASSIGN(const Environment settings, ReadJobSettings(arguments));
  KVTRAIN_ASSIGN(const std::string scheduler, FindScheduler(settings, settings.timeout));
  KVTRAIN_ASSIGN(const ListenOptions listen, ReadListenOptions(settings, FLAGS_port));
  KVTRAIN_ASSIGN(const ServerLimits limits, ReadServerLimits(arguments, /*servers=*/1));
  const ServerOptions options{.listen = listen,
                              .advertise = FLAGS_advertise,
                              .scheduler = scheduler,
                              .rank = settings.rank,
                              .timeout = settings.timeout,
                              .on_warning = PrintWarning,
                              .limits = limits};

  Network network;
  KVTRAIN_ASSIGN(const std::unique_ptr<Server> server, Server::Open(network, options));
  PrintLine(kListeningPrefix + server->address());
  return server->Run();
}

}  // namespace

Command SchedulerCommand() {
  return {"scheduler",
          "Runs a job's scheduler, which keeps its membership.",
          "--workers N --servers M [--port PORT] [FLAGS]",
          {"workers", "servers", "bind", "port", "advertise", "insecure", "job_dir", "timeout",
           "partitions", "replicas", "min_workers", "max_restarts"},
          Command::Words::kNone,
          RunScheduler};
}

Command ServerCommand() {
  return {"server",
          "Runs one server, which holds parameters and applies the optimizer.",
          "--scheduler HOST:PORT [FLAGS]",
          {"scheduler", "rank", "bind", "port", "advertise", "insecure", "job_dir", "timeout",
           "server_memory", "server_threads"},
          Command::Words::kNone,
          RunServer};
}

}  // namespace kvtrain
