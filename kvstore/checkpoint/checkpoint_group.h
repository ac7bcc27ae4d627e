#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "kvstore/kvstore.h"
#include "proto/data.pb.h"

namespace kvtrain::checkpoint {

// Whether the error ended only a save or a load: all workers got it, and the store is still usable.
bool LeftStoreUsable(const absl::Status& status);
absl::Status MarkedUsable(absl::Status status);

// The workers that take part in one save or load. After each step they gather how it went, so that
// all return the same outcome and none waits for one that has given up. It needs no rank 0.
class CheckpointGroup {
 public:
  // The result of each worker's step, by rank.
  using Results = std::map<uint32_t, std::string>;
  // Whose loss makes an exchange fail, with Unavailable.
  enum class Needs : uint8_t { kAll, kLeader };

  // Begins with a barrier, and an exchange of `own`. All must name the same `purpose`, such as
  // "save", and the same folder.
  static absl::StatusOr<CheckpointGroup> Form(KVStore& kv, const std::string& purpose,
                                              const std::string& folder,
                                              const absl::StatusOr<std::string>& own);

  // Absolute.
  const std::filesystem::path& folder() const { return folder_; }
  const Results& first_results() const { return first_results_; }
  uint32_t leader() const { return first_results_.begin()->first; }
  bool leads() const { return std::cmp_equal(kv_->rank(), leader()); }

  // Gives every worker's result, or the error of the lowest rank that has one.
  absl::StatusOr<Results> Exchange(const absl::StatusOr<std::string>& own, Needs needs);

  // The error for a worker that is gone.
  absl::Status Lost(uint32_t rank) const;

 private:
  CheckpointGroup(KVStore& kv, std::string purpose, std::filesystem::path folder);

  KVStore* kv_;
  std::string purpose_;
  std::filesystem::path folder_;
  Results first_results_;
};

// Whether the error is CheckpointGroup::Lost. All who are left have had it, and may form a new
// group.
bool IsLossOfWorker(const absl::Status& status);

proto::Outcome ToOutcome(const absl::StatusOr<std::string>& result);
absl::StatusOr<std::string> FromOutcome(const proto::Outcome& outcome);

}  // namespace kvtrain::checkpoint
