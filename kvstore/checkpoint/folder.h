// A folder of checkpoints. Nothing here needs a job.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace kvtrain {

// Newest first; just `folder` if that is a checkpoint itself. A folder that has only a checkpoint's
// name, and none of its files, is not one.
std::vector<std::filesystem::path> ListCheckpoints(const std::filesystem::path& folder);

// That rank's extra, or the lowest rank's if it gave none, in the newest checkpoint in which it is
// undamaged. Nothing if there is no checkpoint.
absl::StatusOr<std::optional<std::string>> ReadExtra(const std::string& folder, int rank);

namespace checkpoint {

struct Manifest;

// In a folder of checkpoints, this file may name one that is kept however old it is.
constexpr const char* kBestFile = "best";

std::string CheckpointName(uint64_t number);
// 0 for a name that kvtrain would not give.
uint64_t CheckpointNumber(const std::filesystem::path& path);

// As ListCheckpoints, but a folder that is there and cannot be read is an error.
absl::StatusOr<std::vector<std::filesystem::path>> Find(const std::filesystem::path& folder);

// A checkpoint is written in a draft, which readers pass by.
std::filesystem::path DraftIn(const std::filesystem::path& folder, const std::string& name);
bool IsDraft(const std::filesystem::path& path);

// Also removes the drafts that earlier saves have left.
absl::Status StartDraft(const std::filesystem::path& draft);

// Makes the draft its folder's newest checkpoint, all at once and durably.
absl::Status Publish(const std::filesystem::path& draft, const Manifest& manifest);

// Removes all but the newest `keep` and the best. Links to checkpoints stay, and so does whatever
// else has been put into one.
absl::Status Prune(const std::filesystem::path& folder, size_t keep);

// 0 removes the mark. An error if kBestFile is someone else's.
absl::Status MarkBest(const std::filesystem::path& folder, uint64_t number);
// Whether kBestFile is a mark, rather than missing or someone else's.
bool HasBestMark(const std::filesystem::path& folder);
// The checkpoint that is marked, if it is there.
std::optional<std::filesystem::path> FindBest(const std::filesystem::path& folder);

}  // namespace checkpoint
}  // namespace kvtrain
