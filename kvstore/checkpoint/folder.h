// Finds, commits and removes the checkpoints in a folder. Nothing here needs a running job.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace kvtrain {

// Returns the checkpoints in `folder`, newest first, or just `folder` if that is a checkpoint
// itself. A folder with a checkpoint's name but none of its files does not count.
std::vector<std::filesystem::path> ListCheckpoints(const std::filesystem::path& folder);

// Returns the extra that `rank` saved, or the lowest rank's if it saved none, from the newest
// checkpoint in which that is undamaged. Returns nothing if there is no checkpoint.
absl::StatusOr<std::optional<std::string>> ReadExtra(const std::string& folder, int rank);

namespace checkpoint {

struct Manifest;

// In a folder of checkpoints, this file may name one that is kept however old it is.
constexpr const char* kBestFile = "best";

std::string CheckpointName(uint64_t number);
// Returns 0 for a name that CheckpointName would not give.
uint64_t CheckpointNumber(const std::filesystem::path& path);

// As ListCheckpoints, but a folder that is there and cannot be read is an error.
absl::StatusOr<std::vector<std::filesystem::path>> Find(const std::filesystem::path& folder);

// A checkpoint is written into a draft: a temporary folder that readers ignore.
std::filesystem::path DraftIn(const std::filesystem::path& folder, const std::string& name);
bool IsDraft(const std::filesystem::path& path);

// Creates the draft. Returns the other drafts in its folder, for the caller to remove.
absl::StatusOr<std::vector<std::filesystem::path>> StartDraft(const std::filesystem::path& draft);

// Commits the draft as its folder's newest checkpoint, atomically and durably.
absl::Status Publish(const std::filesystem::path& draft, const Manifest& manifest);

// Removes all checkpoints but the newest `keep` and the best. It leaves symbolic links to
// checkpoints, and any files in a checkpoint that kvtrain did not write.
absl::Status Prune(const std::filesystem::path& folder, size_t keep);

// Marks checkpoint `number` as the best; 0 removes the mark. Returns an error if a kBestFile that
// kvtrain did not write is in the way.
absl::Status MarkBest(const std::filesystem::path& folder, uint64_t number);
// Whether the folder has a kBestFile that kvtrain wrote.
bool HasBestMark(const std::filesystem::path& folder);
// The checkpoint that is marked as the best, if it exists.
std::optional<std::filesystem::path> FindBest(const std::filesystem::path& folder);

}  // namespace checkpoint
}  // namespace kvtrain
