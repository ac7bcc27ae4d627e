// Prometheus metrics. docs/clusters.md lists them.
#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "proto/control.pb.h"

namespace prometheus {
class Exposer;
}

namespace kvtrain {

// Serves at /metrics what it was last told. Any thread may tell it.
class MetricsServer {
 public:
  // `host` is a name or a numeric address.
  static absl::StatusOr<std::unique_ptr<MetricsServer>> Open(const std::string& host, int port);
  ~MetricsServer();

  // The whole job, as its scheduler sees it.
  void Show(const proto::StatusReport& report);
  // One server, as it sees itself.
  void Show(const proto::Node& node);

 private:
  class Latest;

  MetricsServer() = default;

  std::shared_ptr<Latest> latest_;
  std::unique_ptr<prometheus::Exposer> exposer_;
};

}  // namespace kvtrain
