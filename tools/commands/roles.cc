#include <sys/resource.h>
#include <unistd.h>

#include <filesystem>
#include <functional>
#include <memory>
#include <thread>

#include "absl/strings/match.h"
#include "kvstore/base/status.h"
#include "kvstore/blob/blob.h"
#include "kvstore/blob/folder_lock.h"
#include "kvstore/job/job_folder.h"
#include "kvstore/job/scheduler_tenure.h"
#include "kvstore/job/stop_cause.h"
#include "kvstore/transport/address.h"
#include "scheduler/scheduler.h"
#include "server/server.h"
#include "tools/cli/console.h"
#include "tools/cli/job_flags.h"
#include "tools/cli/server_flags.h"
#include "tools/commands/commands.h"
#include "tools/commands/listen_flags.h"
#include "tools/commands/sigterm_grace.h"
#include "tools/launch/job_folder_lock.h"

DEFINE_string(state_file, "",
              "FILE: what a restarted scheduler resumes from (in the job's folder)");
DEFINE_int32(
    grace, 30,
    "SECONDS: how long to outlast a SIGTERM, while the workers save and no partition moves (30)");
DEFINE_bool(take_over, false,
            "a new scheduler, server or worker replaces the one of its rank, even a live one");
DEFINE_bool(stop_with_workers, false, "die of SIGTERM if the workers stop the job on a signal");
DEFINE_int32(parent, 0, "PID: the process that starts this one, which must not outlive it");

namespace kvtrain {
namespace {

// Anyone who has recorded a handshake can try to guess a short secret offline.
constexpr size_t kMinSafeSecretLength = 16;

// A role has a connection for each worker, and the usual soft limit is 1024.
void RaiseDescriptorLimit() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

// PR_SET_PDEATHSIG would also fire when only the parent's starting thread ends.
void EndWithParent(const Arguments& arguments) {
  if (!arguments.Has("parent")) return;
  std::thread([parent = FLAGS_parent] {
    while (getppid() == parent) std::this_thread::sleep_for(std::chrono::milliseconds(100));
    _exit(1);
  }).detach();
}

// A launcher that sets the job's id also makes sure that the job has one scheduler at a time. Then
// the scheduler's lock is not exclusive, since that of a dead host could keep its successor out.
// The same goes for --take-over. In a remote folder the launcher's and the workers' leases are
// enough.
absl::StatusOr<std::unique_ptr<FolderLock>> LockJobFolder(const Environment& settings,
                                                          uint64_t job) {
  if (settings.job_dir.empty() || (settings.job_id && blob::IsRemote(settings.job_dir)))
    return nullptr;
  return FolderLock::Take(settings.job_dir, job,
                          settings.job_id || FLAGS_take_over ? FolderLock::Holder::kAny
                                                             : FolderLock::Holder::kScheduler);
}

// Null without --take-over. The state file may be read only after this.
absl::StatusOr<std::unique_ptr<SchedulerTenure>> TakeOver(const Environment& settings,
                                                          SchedulerOptions& options) {
  if (!FLAGS_take_over) return nullptr;
  if (settings.job_dir.empty() || options.shape.max_restarts == 0) {
    return Invalid("--take-over needs --job-dir and --max-restarts");
  }
  KVTRAIN_ASSIGN(auto tenure, SchedulerTenure::Take(settings.job_dir, settings.timeout));
  options.prefers_newcomers = true;
  options.may_act = std::bind_front(&SchedulerTenure::Confirm, tenure.get());
  return tenure;
}

// Whatever restarts this process can then tell a stop from a failure.
absl::Status StopWithWorkers(absl::Status outcome) {
  if (FLAGS_stop_with_workers && absl::StrContains(outcome.message(), kStoppedBySignal)) {
    DeferSigterm();
  }
  return outcome;
}

absl::StatusOr<Duration> ReadGrace() {
  KVTRAIN_TRY(CheckRange("grace", FLAGS_grace, 0, 86'400));
  return std::chrono::seconds(FLAGS_grace);
}

absl::StatusOr<SchedulerOptions> ReadSchedulerOptions(const Arguments& arguments,
                                                      const Environment& settings) {
  if (!settings.num_workers || !settings.num_servers) {
    return Invalid(
        "--workers and --servers are needed, or KVTRAIN_NUM_WORKERS and "
        "KVTRAIN_NUM_SERVERS");
  }
  HostPort named;
  if (!arguments.Has("port") && !settings.scheduler.empty()) {
    KVTRAIN_ASSIGN(named, HostPort::Parse(settings.scheduler));
  }
  SchedulerOptions options{.timeout = settings.timeout, .on_warning = PrintWarning};
  if (settings.job_id) options.job = *settings.job_id;
  KVTRAIN_ASSIGN(options.shape, ReadJobShape(settings));
  KVTRAIN_ASSIGN(options.listen,
                 ReadListenOptions(arguments, settings, settings.scheduler, named.port));
  if (!options.shape.resilient()) return options;
  options.state_file = FLAGS_state_file;
  if (options.state_file.empty() && !settings.job_dir.empty()) {
    options.state_file = std::filesystem::path(settings.job_dir) / kSchedulerStateFile;
  }
  return options;
}

absl::Status RunScheduler(const Arguments& arguments) {
  EndWithParent(arguments);
  KVTRAIN_ASSIGN(const Environment settings, ReadJobSettings(arguments));
  KVTRAIN_ASSIGN(const Duration grace, ReadGrace());
  KVTRAIN_ASSIGN(SchedulerOptions options, ReadSchedulerOptions(arguments, settings));
  KVTRAIN_ASSIGN(const auto metrics, ServeMetrics(arguments, options.listen));
  options.on_report = [&](const proto::StatusReport& report) {
    if (report.phase() == proto::PHASE_RUNNING) DeferStopSignals(grace);
    if (metrics) metrics->Update(report);
  };
  if (!settings.secret.empty() && settings.secret.size() < kMinSafeSecretLength) {
    PrintWarning("a secret this short can be guessed; `openssl rand -hex 32` makes a good one");
  }

  KVTRAIN_ASSIGN(const Credentials credentials, FindCredentials(settings));
  RaiseDescriptorLimit();
  Network network(credentials);
  KVTRAIN_ASSIGN(const auto tenure, TakeOver(settings, options));
  KVTRAIN_ASSIGN(const std::unique_ptr<Scheduler> scheduler, Scheduler::Open(network, options));
  KVTRAIN_ASSIGN(const auto lock, LockJobFolder(settings, scheduler->job()));
  const std::string address = Advertised(scheduler->address(), FLAGS_advertise);
  KVTRAIN_TRY(job_folder::PublishSchedulerAddress(settings.job_dir, address));
  PrintLine(kListeningPrefix + address);
  absl::Status outcome = scheduler->Run();
  if (!tenure || !tenure->has_ended()) job_folder::RemoveSchedulerAddress(settings.job_dir);
  return StopWithWorkers(std::move(outcome));
}

absl::Status RunServer(const Arguments& arguments) {
  EndWithParent(arguments);
  KVTRAIN_ASSIGN(const Environment settings, ReadJobSettings(arguments));
  KVTRAIN_ASSIGN(const Duration grace, ReadGrace());
  ServerOptions options{.advertise = FLAGS_advertise,
                        .rank = settings.rank,
                        .timeout = settings.timeout,
                        .on_warning = PrintWarning,
                        .wants_to_leave = HasDeferredSigterm,
                        .on_moving = RenewGrace};
  KVTRAIN_ASSIGN(options.limits, ReadServerLimits(arguments, /*servers=*/1));
  KVTRAIN_ASSIGN(options.scheduler, FindScheduler(settings, settings.timeout));
  KVTRAIN_ASSIGN(options.listen, ReadListenOptions(arguments, settings, options.scheduler, 0));
  KVTRAIN_ASSIGN(const auto metrics, ServeMetrics(arguments, options.listen));
  options.on_report = [&](const proto::Node& node) {
    DeferStopSignals(grace);
    if (metrics) metrics->Update(node);
  };

  KVTRAIN_ASSIGN(const Credentials credentials, FindCredentials(settings));
  RaiseDescriptorLimit();
  Network network(credentials);
  KVTRAIN_ASSIGN(const std::unique_ptr<Server> server, Server::Open(network, options));
  PrintLine(kListeningPrefix + server->address());
  return StopWithWorkers(server->Run());
}

}  // namespace

Command SchedulerCommand() {
  return {"scheduler",
          "Runs a job's scheduler, which keeps its membership.",
          "--workers N --servers M [--port PORT] [FLAGS]",
          {"workers",
           "servers",
           "bind",
           "port",
           "advertise",
           "insecure",
           "job_dir",
           "timeout",
           "partitions",
           "replicas",
           "min_workers",
           "max_workers",
           "max_servers",
           "max_restarts",
           "state_file",
           "metrics_port",
           "grace",
           "take_over",
           "stop_with_workers",
           "parent"},
          Command::Positionals::kNone,
          RunScheduler};
}

Command ServerCommand() {
  return {"server",
          "Runs one server, which holds parameters and applies the optimizer.",
          "--scheduler HOST:PORT [FLAGS]",
          {"scheduler", "rank", "bind", "port", "advertise", "insecure", "job_dir", "timeout",
           "server_memory", "server_disk", "server_threads", "metrics_port", "grace",
           "stop_with_workers", "transport", "parent"},
          Command::Positionals::kNone,
          RunServer};
}

}  // namespace kvtrain
