#include "scheduler/scale_check.h"

#include <algorithm>
#include <utility>

#include "kvstore/base/status.h"

namespace kvtrain {
namespace {

// A server that reaches its --server-memory during a move fails the job.
absl::Status CheckModelFits(uint64_t servers, const JobShape& shape, const Registry& registry) {
  const uint64_t present = registry.Count(proto::ROLE_SERVER);
  uint64_t stored = 0;
  uint64_t limit = UINT64_MAX;
  for (const auto& [incarnation, entry] : registry.entries()) {
    if (!entry.alive()) continue;
    const proto::NodeStats& stats = entry.node.node_stats();
    stored += stats.stored_bytes();
    if (stats.memory_limit() != 0) limit = std::min(limit, stats.memory_limit());
  }
  if (servers >= present) return absl::OkStatus();
  const auto copies = [&](uint64_t among) { return std::min<uint64_t>(shape.replicas, among); };
  const uint64_t share = stored / copies(present) * copies(servers) / servers;
  if (share <= limit) return absl::OkStatus();
  return Invalid("with --servers ", servers, " each would need ", share,
                 " bytes, and --server-memory allows ", limit);
}

}  // namespace

absl::Status CheckScale(const proto::ScaleRequest& request, const JobShape& shape,
                        const Registry& registry) {
  if (std::cmp_greater(request.workers(), shape.worker_ranks())) {
    return Invalid("the job can have at most ", shape.worker_ranks(), " workers, not ",
                   request.workers(), "; it was not started with a higher --max-workers");
  }
  if (request.workers() != 0 && std::cmp_less(request.workers(), shape.required_workers())) {
    return Invalid("the job needs at least ", shape.required_workers(), " workers, not ",
                   request.workers(), "; it was not started with a lower --min-workers");
  }
  if (std::cmp_greater(request.servers(), shape.server_ranks())) {
    return Invalid("the job can have at most ", shape.server_ranks(), " servers, not ",
                   request.servers(), "; it was not started with a higher --max-servers");
  }
  return request.servers() == 0 ? absl::OkStatus()
                                : CheckModelFits(request.servers(), shape, registry);
}

}  // namespace kvtrain
