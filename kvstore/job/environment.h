// The variables through which a launcher describes the job to its processes.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "kvstore/base/time.h"

namespace kvtrain {

struct Credentials;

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
  // The job's secret, if it has one, and whether all of it is on this host.
  std::string secret;
  bool same_host = false;
  // The transport is "auto", not "tcp".
  bool shares_memory = true;
  // A launcher has started the whole job again, which should go on from its last checkpoint.
  bool resume = false;
  // Under which a launcher holds the job's folder; its scheduler gives it to the job.
  std::optional<uint64_t> job_id;
};

absl::StatusOr<Environment> ReadEnvironment();

// With no secret, and unless the job is insecure, they have the user's private one.
absl::StatusOr<Credentials> FindCredentials(const Environment& environment);

// A file's secret, without the white space around it.
absl::StatusOr<std::string> ReadSecretFile(const std::string& path);

// What ps-lite's variables say beyond the Environment.
struct PsLitePlace {
  // "worker", "server", "scheduler" or empty.
  std::string role;
  // The scheduler was named in ps-lite's way.
  bool names_scheduler = false;
  std::string host;
  std::string interface;
};

absl::StatusOr<PsLitePlace> ReadPsLitePlace();

struct TorchrunPlace {
  int rank;
  int world_size;
};

// From RANK and WORLD_SIZE, if both are set.
absl::StatusOr<std::optional<TorchrunPlace>> ReadTorchrunPlace();

// For these two, `source` names the flag or variable, for the error.
absl::StatusOr<bool> TransportSharesMemory(const std::string& name, const std::string& source);
absl::StatusOr<Duration> TimeoutFromSeconds(double seconds, const std::string& source);

}  // namespace kvtrain
