#include "scheduler/state_file.h"

#include <xxhash.h>

#include <utility>

#include "kernels/portable.h"
#include "kvstore/base/status.h"
#include "kvstore/blob/blob.h"
#include "kvstore/blob/read_start.h"

namespace kvtrain {
namespace {

bool HasStateChecksum(const std::string& bytes) {
  if (bytes.size() <= sizeof(uint64_t)) return false;
  const size_t size = bytes.size() - sizeof(uint64_t);
  return LoadAt<uint64_t>(&bytes[size]) == XXH3_64bits(bytes.data(), size);
}

absl::StatusOr<proto::SchedulerState> ParseState(const std::string& bytes, const JobShape& shape) {
  proto::SchedulerState state;
  if (!HasStateChecksum(bytes) ||
      !state.ParseFromArray(bytes.data(), static_cast<int>(bytes.size() - sizeof(uint64_t)))) {
    return Invalid("it is damaged");
  }
  if (state.version() > kStateVersion) {
    return Invalid("it has version ", state.version(), ", from a later release");
  }
  const proto::Membership& job = state.membership();
  if (job.worker_incarnations_size() != shape.worker_ranks() ||
      job.server_incarnations_size() != shape.server_ranks() ||
      job.placements_size() != shape.partitions ||
      static_cast<int>(job.replicas()) != shape.replicas) {
    const bool grows = job.starting_servers() != 0 &&
                       std::cmp_less(job.starting_servers(), job.server_incarnations_size());
    return Invalid("its job has ", job.starting_workers() != 0 ? "--max-workers " : "--workers ",
                   job.worker_incarnations_size(), grows ? " --max-servers " : " --servers ",
                   job.server_incarnations_size(), " --partitions ", job.placements_size(),
                   " --replicas ", job.replicas());
  }
  return state;
}

}  // namespace

absl::Status WriteStateFile(const std::string& path, const proto::SchedulerState& state) {
  std::string bytes = state.SerializeAsString();
  const uint64_t hash = XXH3_64bits(bytes.data(), bytes.size());
  return blob::Write(path, bytes.append(reinterpret_cast<const char*>(&hash), sizeof(hash)));
}

absl::StatusOr<std::optional<proto::SchedulerState>> ReadStateFile(const std::string& path,
                                                                   const JobShape& shape) {
  const absl::StatusOr<std::string> bytes = blob::Read(path);
  if (absl::IsNotFound(bytes.status())) return std::nullopt;
  // A store that is out of reach says nothing of the file.
  if (!bytes.ok() && blob::IsRemote(path)) return bytes.status();
  absl::StatusOr<proto::SchedulerState> state =
      bytes.ok() ? ParseState(*bytes, shape) : Invalid("it cannot be read");
  if (state.ok()) return *std::move(state);
  return Invalid("the scheduler cannot go on from ", path, ": ", state.status().message(),
                 "; to start a new job, remove the file");
}

bool IsStateFile(const std::string& path) {
  constexpr size_t kMaxStateBytes = 64 << 20;
  return HasStateChecksum(ReadStart(path, kMaxStateBytes));
}

}  // namespace kvtrain
