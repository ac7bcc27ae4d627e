#include "scheduler/job_shape.h"

#include "kvstore/base/status.h"
#include "kvstore/wire/limits.h"

namespace kvtrain {

absl::Status CheckJobShape(const JobShape& shape) {
  if (shape.workers < 1 || shape.workers > kMaxWorkers) {
    return Invalid("a job has from 1 to ", kMaxWorkers, " workers, not ", shape.workers);
  }
  if (shape.partitions < 1 || shape.partitions > kMaxPartitions) {
    return Invalid("a job has from 1 to ", kMaxPartitions, " partitions, not ", shape.partitions);
  }
  if (shape.servers < 1 || shape.servers > shape.partitions) {
    return Invalid("a job with ", shape.partitions, " partitions has from 1 to ", shape.partitions,
                   " servers, not ", shape.servers);
  }
  if (shape.replicas != 1 && shape.replicas != 2) {
    return Invalid("--replicas is 1 or 2, not ", shape.replicas);
  }
  if (shape.replicas > shape.servers) return Invalid("--replicas 2 needs at least 2 servers");
  if (shape.required_workers() < 1 || shape.required_workers() > shape.workers) {
    return Invalid("--min-workers must be from 1 to the job's ", shape.workers, " workers, not ",
                   shape.required_workers());
  }
  if (shape.worker_ranks() < shape.workers || shape.worker_ranks() > kMaxWorkers) {
    return Invalid("--max-workers must be from the job's ", shape.workers, " workers to ",
                   kMaxWorkers, ", not ", shape.worker_ranks());
  }
  if (shape.server_ranks() < shape.servers || shape.server_ranks() > shape.partitions) {
    return Invalid("--max-servers must be from the job's ", shape.servers, " servers to its ",
                   shape.partitions, " partitions, not ", shape.server_ranks());
  }
  if (shape.max_restarts < 0) {
    return Invalid("--max-restarts must be at least 0, not ", shape.max_restarts);
  }
  return absl::OkStatus();
}

}  // namespace kvtrain
