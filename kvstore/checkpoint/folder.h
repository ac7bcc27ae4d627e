// A folder of checkpoints. Nothing here needs a job.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace kvtrain {

// Newest first; just `folder` if that is a checkpoint itself.
std::vector<std::filesystem::path> ListCheckpoints(const std::filesystem::path& folder);

// That rank's extra, or the lowest rank's if it gave none, in the newest checkpoint in which it is
// undamaged. Nothing if there is no checkpoint.
absl::StatusOr<std::optional<std::string>> ReadExtra(const std::string& folder, int rank);

namespace checkpoint {

struct Manifest;

// As ListCheckpoints, but a folder that is there and cannot be read is an error.
absl::StatusOr<std::vector<std::filesystem::path>> Find(const std::filesystem::path& folder);

// A checkpoint is written in a draft, which readers pass by.
std::filesystem::path DraftIn(const std::filesystem::path& folder, const std::string& name);
bool IsDraft(const std::filesystem::path& path);

// Also removes the drafts that earlier saves have left.
absl::Status StartDraft(const std::filesystem::path& draft);

// Makes the draft its folder's newest checkpoint, all at once and durably.
absl::Status Publish(const std::filesystem::path& draft, const Manifest& manifest);

// Removes all but the newest `keep`.
absl::Status Prune(const std::filesystem::path& folder, size_t keep);

}  // namespace checkpoint
}  // namespace kvtrain
