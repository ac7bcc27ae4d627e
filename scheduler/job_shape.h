#pragma once

#include <optional>

#include "absl/status/status.h"

namespace kvtrain {

struct JobShape {
  int required_workers() const { return min_workers.value_or(workers); }
  // Whether the job is meant to survive the loss of some of its processes.
  bool resilient() const {
    return replicas > 1 || required_workers() < workers || max_restarts > 0;
  }

  int workers = 1;
  int servers = 1;
  // 48 divides evenly among 1, 2, 3, 4, 6, 8, 12 or 16 servers.
  int partitions = 48;
  // The copies of each partition: 1 or 2.
  int replicas = 1;
  // The fewest workers with which the job goes on; by default all.
  std::optional<int> min_workers;
  // How many processes a launcher may restart. To the scheduler it only matters whether this is
  // above 0: if so, a job with too few workers waits for them, and otherwise it fails.
  int max_restarts = 0;
};

absl::Status CheckJobShape(const JobShape& shape);

}  // namespace kvtrain
