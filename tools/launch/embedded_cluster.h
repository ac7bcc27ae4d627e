#pragma once

#include <memory>
#include <thread>
#include <vector>

#include "kvstore/options.h"
#include "scheduler/scheduler.h"
#include "server/server.h"

namespace kvtrain {

// A scheduler and servers on threads of this process. They run the same code as the processes do.
class EmbeddedCluster {
 public:
  enum class Transport : uint8_t { kInProcess, kLoopback, kEncrypted, kSharedMemory };

  // In process, no port is opened and no tensor is copied on its way.
  static absl::StatusOr<std::unique_ptr<EmbeddedCluster>> Start(
      const JobShape& shape, Duration timeout, Transport transport = Transport::kInProcess,
      const ServerLimits& limits = {});

  // Stops a job that is still running.
  ~EmbeddedCluster();

  // `options`, changed so that `create` joins this cluster as worker `rank`.
  Options ForWorker(int rank, Options options = {}) const;

 private:
  EmbeddedCluster(const JobShape& shape, Duration timeout, const Credentials& credentials)
      : shape_(shape), timeout_(timeout), network_(std::make_shared<Network>(credentials)) {}

  const JobShape shape_;
  const Duration timeout_;
  const std::shared_ptr<Network> network_;
  std::unique_ptr<Scheduler> scheduler_;
  std::vector<std::unique_ptr<Server>> servers_;
  std::vector<std::thread> threads_;
};

}  // namespace kvtrain
