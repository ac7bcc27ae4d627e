#include "scheduler/scale_check.h"

#include <utility>

#include "kvstore/base/status.h"
#include "scheduler/placement.h"
#include "scheduler/server_memory.h"

namespace kvtrain {
namespace {

absl::Status CheckModelFits(size_t servers, const JobShape& shape, const ServerMemory& memory) {
  const size_t share = CopiesPerServer(shape.partitions, shape.replicas, servers);
  if (share <= memory.max_copies()) return absl::OkStatus();
  return Invalid("with --servers ", servers, " each would need ", share * memory.partition_bytes,
                 " bytes, and --server-memory allows ", memory.limit);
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
  if (request.servers() == 0 || request.servers() >= registry.Count(proto::ROLE_SERVER)) {
    return absl::OkStatus();
  }
  return CheckModelFits(request.servers(), shape, ServerMemory::ReportedIn(registry));
}

}  // namespace kvtrain
