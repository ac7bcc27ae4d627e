#include "tools/launch/embedded_cluster.h"

#include <string>

#include "kvstore/base/status.h"
#include "kvstore/transport/security.h"

namespace kvtrain {

absl::StatusOr<std::unique_ptr<EmbeddedCluster>> EmbeddedCluster::Start(
    const JobShape& shape, Duration timeout, Transport transport, const ServerLimits& limits) {
  const auto listen = [&](const std::string& name) {
    return ListenOptions{transport == Transport::kInProcess ? "inproc://" + name : "127.0.0.1:0"};
  };
  // The workers hear how the job ended, so the roles' own results add nothing.
  std::unique_ptr<EmbeddedCluster> cluster(
      new EmbeddedCluster(shape, timeout,
                          {.secret = NewSecret(),
                           .same_host = transport != Transport::kEncrypted,
                           .shares_memory = transport == Transport::kSharedMemory}));
  KVTRAIN_ASSIGN(cluster->scheduler_,
                 Scheduler::Open(*cluster->network_, {listen("scheduler"), shape, timeout}));
  cluster->threads_.emplace_back([role = cluster->scheduler_.get()] { role->Run().IgnoreError(); });

  for (int rank = 0; rank < shape.servers; ++rank) {
    KVTRAIN_ASSIGN(std::unique_ptr<Server> server,
                   Server::Open(*cluster->network_, {.listen = listen(absl::StrCat("server", rank)),
                                                     .scheduler = cluster->scheduler_->address(),
                                                     .rank = rank,
                                                     .timeout = timeout,
                                                     .limits = limits}));
    cluster->threads_.emplace_back([role = server.get()] { role->Run().IgnoreError(); });
    cluster->servers_.push_back(std::move(server));
  }
  return cluster;
}

EmbeddedCluster::~EmbeddedCluster() {
  if (scheduler_) scheduler_->Stop();
  for (const std::unique_ptr<Server>& server : servers_) server->Stop();
  for (std::thread& thread : threads_) thread.join();
}

Options EmbeddedCluster::ForWorker(int rank, Options options) const {
  options.scheduler = scheduler_->address();
  options.rank = rank;
  options.num_workers = shape_.workers;
  if (!options.timeout) options.timeout = std::chrono::ceil<std::chrono::milliseconds>(timeout_);
  options.network = network_;
  return options;
}

}  // namespace kvtrain
