#include "scheduler/server_memory.h"

#include <algorithm>

namespace kvtrain {

ServerMemory ServerMemory::ReportedIn(const Registry& registry) {
  ServerMemory memory;
  uint64_t reports = 0;
  for (const auto& [incarnation, entry] : registry.entries()) {
    if (!entry.alive()) continue;
    const proto::NodeStats& stats = entry.node.node_stats();
    memory.partition_bytes += stats.partition_bytes();
    if (stats.partition_bytes() != 0) ++reports;
    if (stats.memory_limit() != 0) memory.limit = std::min(memory.limit, stats.memory_limit());
  }
  if (reports > 0) memory.partition_bytes /= reports;
  return memory;
}

}  // namespace kvtrain
