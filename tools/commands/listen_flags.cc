#include "tools/commands/listen_flags.h"

#include <thread>

#include "kvstore/base/status.h"
#include "kvstore/transport/address.h"

DEFINE_string(bind, "127.0.0.1",
              "HOST: the address to listen on, or auto for that towards the scheduler (127.0.0.1)");
DEFINE_int32(port, 0, "PORT: the port to listen on (any, or for a scheduler KVTRAIN_SCHEDULER's)");
DEFINE_string(advertise, "", "HOST[:PORT]: what others dial, if not the address listened on");
DEFINE_int32(metrics_port, 0, "PORT: serve Prometheus metrics there (off)");

namespace kvtrain {
namespace {

// A cluster's name service may learn of the scheduler only after this process has started.
absl::StatusOr<std::string> AwaitRoute(const std::string& scheduler, Duration timeout) {
  if (scheduler.empty()) return Invalid("--bind auto needs KVTRAIN_SCHEDULER");
  KVTRAIN_ASSIGN(const HostPort peer, HostPort::Parse(scheduler));
  for (const Time deadline = Clock::now() + timeout;;) {
    absl::StatusOr<std::string> own = AddressTowards(peer.host);
    if (own.ok() || Clock::now() >= deadline) return own;
    std::this_thread::sleep_for(std::chrono::milliseconds(250));
  }
}

absl::StatusOr<std::string> HostToBind(const Arguments& arguments, const Environment& settings,
                                       const std::string& scheduler) {
  if (FLAGS_bind == "auto") return AwaitRoute(scheduler, settings.timeout);
  if (arguments.Has("bind")) return FLAGS_bind;
  KVTRAIN_ASSIGN(const PsLiteVariables ps_lite, ReadPsLiteVariables());
  if (!ps_lite.host.empty()) return ps_lite.host;
  if (!ps_lite.interface.empty()) return AddressOfInterface(ps_lite.interface);
  if (ps_lite.names_scheduler) return AwaitRoute(scheduler, settings.timeout);
  return FLAGS_bind;
}

}  // namespace

absl::StatusOr<ListenOptions> ReadListenOptions(const Arguments& arguments,
                                                const Environment& settings,
                                                const std::string& scheduler, int usual_port) {
  const int port = arguments.IfGiven("port", FLAGS_port).value_or(usual_port);
  KVTRAIN_TRY(CheckRange("port", port, 0, 65535));
  KVTRAIN_ASSIGN(const std::string host, HostToBind(arguments, settings, scheduler));
  return ListenOptions{HostPort{host, port}.ToString(), settings.insecure};
}

absl::StatusOr<std::unique_ptr<MetricsServer>> ServeMetrics(const Arguments& arguments,
                                                            const ListenOptions& listen) {
  if (!arguments.Has("metrics_port")) return nullptr;
  KVTRAIN_TRY(CheckRange("metrics_port", FLAGS_metrics_port, 1, 65535));
  KVTRAIN_ASSIGN(const HostPort address, HostPort::Parse(listen.address));
  return MetricsServer::Open(address.host, FLAGS_metrics_port);
}

}  // namespace kvtrain
