// The variables through which a launcher describes the job to its processes.
#pragma once

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "kvstore/base/time.h"

namespace kvtrain {

constexpr Duration kDefaultTimeout = std::chrono::seconds(300);

struct Environment {
  std::string scheduler;
  std::string job_dir;
  std::optional<int> rank;
  std::optional<int> num_workers;
  std::optional<int> num_servers;
  // The workers that share this host's cores.
  std::optional<int> local_workers;
  Duration timeout = kDefaultTimeout;
  bool insecure = false;
  // A launcher has started the whole job again, which should go on from its last checkpoint.
  bool resume = false;
};

absl::StatusOr<Environment> ReadEnvironment();

struct TorchrunPlace {
  int rank;
  int world_size;
};

// From RANK and WORLD_SIZE, if both are set.
absl::StatusOr<std::optional<TorchrunPlace>> ReadTorchrunPlace();

// `source` names the flag or variable, for the error.
absl::StatusOr<Duration> TimeoutFromSeconds(double seconds, const std::string& source);

}  // namespace kvtrain
