#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>

#include "absl/status/statusor.h"
#include "kvstore/checkpoint/participant.h"
#include "proto/data.pb.h"

namespace kvtrain::checkpoint {

// Whether the error ended only a save or a load: all workers got it, and the store is still usable.
bool LeftStoreUsable(const absl::Status& status);
absl::Status MarkedUsable(absl::Status status);

// The workers that take part in one save or load. After each step they gather how it went, so that
// all return the same outcome and none waits for one that has given up. The leader is the lowest
// rank among them, which need not be 0.
class CheckpointGroup {
 public:
  // The result of each worker's step, by rank.
  using Results = std::map<uint32_t, std::string>;
  // The workers whose loss makes an exchange fail, with Unavailable.
  enum class Needs : uint8_t { kAll, kLeader };

  // Passes a barrier, and exchanges `own`, which gives first_results(). All workers must name the
  // same `purpose`, such as "save", and the same folder.
  static absl::StatusOr<CheckpointGroup> Form(Participant& self, const std::string& purpose,
                                              const std::string& folder,
                                              const absl::StatusOr<std::string>& own);

  // The folder as an absolute path.
  const std::filesystem::path& folder() const { return folder_; }
  const Results& first_results() const { return first_results_; }
  uint32_t leader() const { return first_results_.begin()->first; }
  bool is_leader() const;

  // Gives every worker's result, or the error of the lowest rank that has one.
  absl::StatusOr<Results> Exchange(const absl::StatusOr<std::string>& own, Needs needs);

  absl::Status WorkerLostError(uint32_t rank) const;

 private:
  CheckpointGroup(Participant& self, std::string purpose, std::filesystem::path folder);

  Participant* self_;
  std::string purpose_;
  std::filesystem::path folder_;
  Results first_results_;
};

// Whether the error says that a worker was lost during a save or a load. All remaining workers have
// had the same error, and may form a new group.
bool IsLossOfWorker(const absl::Status& status);

proto::Outcome ToOutcome(const absl::StatusOr<std::string>& result);
absl::StatusOr<std::string> FromOutcome(const proto::Outcome& outcome);

}  // namespace kvtrain::checkpoint
