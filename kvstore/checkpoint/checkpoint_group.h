#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "kvstore/kvstore.h"

namespace kvtrain::checkpoint {

// Whether the error is that of a save or a load alone, which all workers have had and which has
// left the store usable.
bool LeftStoreUsable(const absl::Status& status);
absl::Status MarkedUsable(absl::Status status);

// The workers that take part in one save or load. They tell each other how their shares went, so
// that all return the same outcome and none waits for one that has given up. It needs no rank 0.
class CheckpointGroup {
 public:
  // By rank. Each has at most about a thousand bytes.
  using Words = std::map<uint32_t, std::string>;
  // Whose loss makes an exchange fail, with Unavailable.
  enum class Needs : uint8_t { kAll, kLeader };

  // Begins with a barrier, and an exchange of `own`. All must name the same `purpose`, such as
  // "save", and the same folder.
  static absl::StatusOr<CheckpointGroup> Meet(KVStore& kv, const std::string& purpose,
                                              const std::string& folder,
                                              const absl::StatusOr<std::string>& own);

  // Absolute.
  const std::filesystem::path& folder() const { return folder_; }
  const Words& first_words() const { return first_words_; }
  uint32_t leader() const { return first_words_.begin()->first; }
  bool leads() const { return rank_ == leader(); }

  // Gives everyone's word, or the error of the lowest rank that has one.
  absl::StatusOr<Words> Exchange(const absl::StatusOr<std::string>& own, Needs needs);

  // The error for a worker that is gone.
  absl::Status Lost(uint32_t rank) const;

 private:
  CheckpointGroup(const KVStore& kv, Table board, std::string purpose,
                  std::filesystem::path folder);

  uint32_t rank_;
  uint32_t workers_;
  Table board_;
  std::string purpose_;
  std::filesystem::path folder_;
  Words first_words_;
};

// Whether the error is CheckpointGroup::Lost. All who are left have had it, and may meet again.
bool IsLossOfWorker(const absl::Status& status);

// A word or an error as text, and back.
std::string PackOutcome(const absl::StatusOr<std::string>& outcome);
absl::StatusOr<std::string> UnpackOutcome(const std::string& text);

}  // namespace kvtrain::checkpoint
