// Prometheus metrics. docs/clusters.md lists them.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <string>

#include "absl/status/statusor.h"
#include "proto/control.pb.h"

namespace kvtrain {

class MetricsPort;

// Serves the figures of the last Update at /metrics. /ready succeeds once there has been one, until
// the process is leaving. Thread-safe.
class MetricsServer {
 public:
  // `host` is a name or a numeric address.
  static absl::StatusOr<std::unique_ptr<MetricsServer>> Open(const std::string& host, int port);
  ~MetricsServer();

  // The whole job, as its scheduler sees it.
  void Update(const proto::StatusReport& report);
  // One server, as it sees itself.
  void Update(const proto::Node& node);

 private:
  MetricsServer();

  std::mutex mutex_;
  std::string page_;
  std::atomic<bool> is_ready_ = false;
  std::unique_ptr<MetricsPort> port_;
};

}  // namespace kvtrain
