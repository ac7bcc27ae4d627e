#pragma once

#include <optional>

#include "absl/status/status.h"

namespace kvtrain {

struct JobShape {
  int required_workers() const { return min_workers.value_or(workers); }
  int worker_ranks() const { return max_workers.value_or(workers); }
  int server_ranks() const { return max_servers.value_or(servers); }
  bool can_spare_workers() const { return required_workers() < worker_ranks(); }
  // Whether the job is meant to survive the loss of some of its processes.
  bool resilient() const {
    return replicas > 1 || can_spare_workers() || servers < server_ranks() || max_restarts > 0;
  }

  // These two are how many the job starts with.
  int workers = 1;
  int servers = 1;
  // 48 divides evenly among 1, 2, 3, 4, 6, 8, 12 or 16 servers.
  int partitions = 48;
  // The copies of each partition: 1 or 2.
  int replicas = 1;
  // The fewest workers with which the job goes on; by default all that it starts with.
  std::optional<int> min_workers;
  // How many processes a launcher may restart. To the scheduler it only matters whether this is
  // above 0: if so, a job with too few workers waits for them, and otherwise it fails.
  int max_restarts = 0;
  // The most that the job may grow to; by default those that it starts with.
  std::optional<int> max_workers;
  std::optional<int> max_servers;
};

absl::Status CheckJobShape(const JobShape& shape);

}  // namespace kvtrain
