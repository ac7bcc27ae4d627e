#pragma once

#include <cstddef>
#include <cstdint>

#include "scheduler/registry.h"

namespace kvtrain {

// What the live servers have reported of their memory. One that reaches its limit while it has
// replicated partitions fails the job.
struct ServerMemory {
  static ServerMemory ReportedIn(const Registry& registry);

  // How many copies of partitions a server has room for.
  size_t max_copies() const { return partition_bytes == 0 ? SIZE_MAX : limit / partition_bytes; }

  // The mean, or 0 if it is unknown.
  uint64_t partition_bytes = 0;
  // The lowest --server-memory of a server without a disk.
  uint64_t limit = UINT64_MAX;
};

}  // namespace kvtrain
