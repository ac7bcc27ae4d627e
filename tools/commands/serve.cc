#include <sys/resource.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <future>

#include "absl/cleanup/cleanup.h"
#include "kvstore/base/status.h"
#include "tools/cli/console.h"
#include "tools/cli/job_flags.h"
#include "tools/cli/output_queue.h"
#include "tools/commands/commands.h"
#include "tools/http/metrics_port.h"
#include "tools/process/cores.h"
#include "tools/serve/model_updater.h"
#include "tools/serve/request_limits.h"

DEFINE_string(host, "127.0.0.1",
              "HOST: the address to listen on; any but loopback needs a token (127.0.0.1)");
DEFINE_string(token_file, "", "FILE: the bearer token that requests need (KVTRAIN_SERVE_TOKEN)");
DEFINE_string(name, "", "NAME: the model's name in /v2/models/NAME (any)");
DEFINE_double(max_wait, 1, "SECONDS: how long a request may wait for a thread before a 503 (1)");
DEFINE_int32(max_batch, 32, "N: the most waiting requests that are scored in one pass (32)");
DECLARE_bool(insecure);
DECLARE_int32(metrics_port);
DECLARE_int32(port);
DECLARE_int32(threads);

namespace kvtrain {
namespace {

constexpr int kDefaultServePort = 8000;
constexpr Duration kDrainPatience = std::chrono::seconds(10);

absl::StatusOr<serve::Access> AccessByToken(const std::string& source, absl::string_view token) {
  absl::StatusOr<serve::Access> access = serve::Access::ForBearersOf(token);
  KVTRAIN_TRY(Within(source, access.status()));
  return access;
}

// It may be a pipe, as from `<(...)`.
absl::StatusOr<std::string> ReadTokenFile(const std::string& path) {
  constexpr size_t kMaxTokenBytes = 4096;
  std::ifstream file(path, std::ios::binary);
  std::string token(kMaxTokenBytes + 1, 0);
  file.read(token.data(), std::ssize(token));
  token.resize(file.gcount());
  if (file.eof()) return token;
  if (file.good()) return Invalid("--token-file has more than ", kMaxTokenBytes, " bytes");
  return Invalid("cannot read --token-file ", path, ": ", std::strerror(errno));
}

absl::StatusOr<serve::Access> ReadAccess(const Arguments& arguments, const std::string& host) {
  if (arguments.Has("token_file")) {
    KVTRAIN_ASSIGN(const std::string token, ReadTokenFile(FLAGS_token_file));
    return AccessByToken("--token-file", token);
  }
  if (const char* token = std::getenv("KVTRAIN_SERVE_TOKEN"))
    return AccessByToken("KVTRAIN_SERVE_TOKEN", token);
  if (FLAGS_insecure) return serve::Access::ForAnyone();
  if (IsLoopback(host)) return serve::Access::ForLocalPrograms();
  return Invalid("anyone who can reach ", FLAGS_host, " could use the model and read its tables; ",
                 "give a token in --token-file or KVTRAIN_SERVE_TOKEN, or pass --insecure");
}

// Raises the limit on descriptors as far as it may, and leaves some for the model's files.
size_t MaxServedConnections() {
  constexpr rlim_t kWanted = 2048;
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = std::max(limit.rlim_cur, std::min(limit.rlim_max, 2 * kWanted));
  setrlimit(RLIMIT_NOFILE, &limit);
  return std::min(kWanted, limit.rlim_cur / 2);
}

absl::StatusOr<HttpServer::Options> ReadServerOptions(const Arguments& arguments) {
  const int threads = arguments.IfGiven("threads", FLAGS_threads).value_or(UsableCores());
  KVTRAIN_TRY(CheckRange("threads", threads, 1, 1024));
  KVTRAIN_TRY(CheckRange("max_batch", FLAGS_max_batch, 1, 1024));
  KVTRAIN_ASSIGN(const Duration max_wait, TimeoutFromSeconds(FLAGS_max_wait, "--max-wait"));
  const size_t connections = MaxServedConnections();
  return HttpServer::Options{.max_connections = connections,
                             .max_body_bytes = serve::kMaxBodyBytes,
                             .max_held_bytes = 256 << 20,
                             .client_timeout = std::chrono::seconds(75),
                             .keeps_alive = true,
                             .queue = {.threads = threads,
                                       .max_requests = connections / 2,
                                       .max_wait = max_wait,
                                       .max_batch = static_cast<size_t>(FLAGS_max_batch)}};
}

// Threads that start later inherit the mask, so only sigtimedwait sees these signals.
sigset_t BlockStopSignals() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGTERM);
  sigaddset(&signals, SIGINT);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  return signals;
}

absl::Status ServeUntilStopped(const std::string& job, serve::ModelService& service,
                               HttpServer& server, const sigset_t& signals) {
  // Updates go on even if nobody reads the lines about them.
  OutputQueue output;
  PrintThrough(&output);
  const absl::Cleanup print_directly = [&] {
    output.Drain(/*wait_if_stuck=*/false);
    PrintThrough(nullptr);
  };
  absl::Notification stop;
  std::future<absl::Status> following =
      std::async(std::launch::async, [&] { return serve::FollowJob(job, service, stop); });
  const auto has_ended = [&](Duration wait) {
    return following.wait_for(wait) == std::future_status::ready;
  };
  constexpr timespec kLookEvery{.tv_nsec = 100'000'000};
  while (sigtimedwait(&signals, nullptr, &kLookEvery) < 0) {
    if (has_ended(Duration::zero())) return following.get();
  }
  stop.Notify();
  server.Drain(kDrainPatience);
  // A download or a store that does not answer can take minutes, and nothing is being written.
  if (!has_ended(std::chrono::seconds(1))) std::_Exit(0);
  return following.get();
}

absl::Status RunServe(const Arguments& arguments) {
  KVTRAIN_ASSIGN(const Environment settings, ReadJobSettings(arguments));
  if (settings.job_dir.empty()) return Invalid("--job-dir is needed: a run's folder, or a model");
  const absl::StatusOr<std::string> host = ResolveHost(FLAGS_host);
  if (!host.ok()) return Invalid("--host: ", host.status().message());
  const HostPort address{*host, arguments.IfGiven("port", FLAGS_port).value_or(kDefaultServePort)};
  KVTRAIN_TRY(CheckRange("port", address.port, 0, 65535));
  KVTRAIN_ASSIGN(const serve::Access access, ReadAccess(arguments, *host));
  KVTRAIN_ASSIGN(const HttpServer::Options options, ReadServerOptions(arguments));

  const sigset_t signals = BlockStopSignals();
  serve::ModelService service(access, FLAGS_name);
  const auto server = HttpServer::Start(address, options, service);
  KVTRAIN_TRY(Within("cannot listen on " + address.ToString(), server.status()));
  std::unique_ptr<MetricsPort> metrics;
  if (arguments.Has("metrics_port")) {
    KVTRAIN_TRY(CheckRange("metrics_port", FLAGS_metrics_port, 1, 65535));
    KVTRAIN_ASSIGN(metrics, MetricsPort::Open({*host, FLAGS_metrics_port},
                                              [&] { return service.MetricsPage(); }));
  }
  PrintLine(kListeningPrefix + (*server)->address().ToString());
  return ServeUntilStopped(settings.job_dir, service, **server, signals);
}

}  // namespace

Command ServeCommand() {
  return {"serve",
          "Answers predictions and lookups over HTTP, from a job's newest version.",
          "--job-dir DIR [--host HOST] [--port PORT (8000)] [--token-file FILE]",
          {"job_dir", "host", "port", "token_file", "insecure", "name", "threads", "max_wait",
           "max_batch", "metrics_port"},
          Command::Positionals::kNone,
          RunServe};
}

}  // namespace kvtrain
