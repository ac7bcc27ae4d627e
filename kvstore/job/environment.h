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
  // The number of workers that share this host's cores.
  std::optional<int> local_workers;
  Duration timeout = kDefaultTimeout;
  bool insecure = false;
  // The job's secret, if it has one, and whether the whole job runs on this host.
  std::string secret;
  bool same_host = false;
  // The transport is "auto", not "tcp".
  bool shares_memory = true;
  // A launcher has started the whole job again, which should go on from its last checkpoint.
  bool resume = false;
  // The id under which a launcher has locked the job's folder. The scheduler adopts it.
  std::optional<uint64_t> job_id;
};

absl::StatusOr<Environment> ReadEnvironment();

// If no secret is set and the job is not insecure, the user's private secret is used.
absl::StatusOr<Credentials> FindCredentials(const Environment& environment);

// A file's secret, without the white space around it.
absl::StatusOr<std::string> ReadSecretFile(const std::string& path);

// The settings from ps-lite's DMLC_* variables that Environment does not cover.
struct PsLiteVariables {
  // "worker", "server", "scheduler" or empty.
  std::string role;
  // The scheduler's address came from DMLC_PS_ROOT_URI.
  bool names_scheduler = false;
  std::string host;
  std::string interface;
};

absl::StatusOr<PsLiteVariables> ReadPsLiteVariables();

struct TorchrunVariables {
  int rank;
  int world_size;
};

// From RANK and WORLD_SIZE, if both are set.
absl::StatusOr<std::optional<TorchrunVariables>> ReadTorchrunVariables();

// In both functions, `source` is the flag or variable that an error should name.
absl::StatusOr<bool> TransportSharesMemory(const std::string& name, const std::string& source);
absl::StatusOr<Duration> TimeoutFromSeconds(double seconds, const std::string& source);

}  // namespace kvtrain
