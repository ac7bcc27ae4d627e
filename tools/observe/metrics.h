// Prometheus metrics. docs/clusters.md lists them.
#pragma once

#include <memory>
#include <mutex>
#include <string>

#include "absl/status/statusor.h"
#include "proto/control.pb.h"
#include "tools/observe/page_server.h"

namespace kvtrain {

// Serves at /metrics what it was last told. Any thread may tell it.
class MetricsServer {
 public:
  // `host` is a name or a numeric address.
  static absl::StatusOr<std::unique_ptr<MetricsServer>> Open(const std::string& host, int port);

  // The whole job, as its scheduler sees it.
  void Show(const proto::StatusReport& report);
  // One server, as it sees itself.
  void Show(const proto::Node& node);

 private:
  MetricsServer() = default;

  std::mutex mutex_;
  std::string page_;
  std::unique_ptr<PageServer> server_;
};

}  // namespace kvtrain
