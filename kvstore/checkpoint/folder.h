// Finds, commits and removes the checkpoints in a folder. Nothing here needs a running job.
// A folder may be remote.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace kvtrain {

// Returns the checkpoints in `folder`, newest first, or just `folder` if that is a checkpoint
// itself. A folder with a checkpoint's name but none of its files does not count, nor does a
// remote one without a manifest. A folder that cannot be read gives none; see checkpoint::Find.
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

// Unique names for a checkpoint's files.
std::string NewPartitionFileName(uint32_t partition);
std::string NewWorkerFileName(const std::filesystem::path& draft, uint32_t rank);

// A checkpoint is written as a draft, which readers ignore. A local draft is a temporary folder,
// which is renamed. A remote one is only a name, FOLDER/checkpoint-N/.draft-RANDOM: its files go
// straight into checkpoint-N, and the manifest commits them.
struct Draft {
  std::filesystem::path path;
  // The other drafts in its folder, for the caller to remove.
  std::vector<std::filesystem::path> others;
  // The folder's newest checkpoint, or empty.
  std::filesystem::path newest;
};

absl::StatusOr<Draft> StartDraft(const std::filesystem::path& folder);
bool IsDraft(const std::filesystem::path& path);
// Where the draft's files go, and the folder of checkpoints that it is for.
std::filesystem::path FilesOfDraft(const std::filesystem::path& draft);
std::filesystem::path FolderOfDraft(const std::filesystem::path& draft);
// A remote draft's files are left to Prune, since until then they keep its number from being used
// again while its leader may still write a manifest.
void RemoveDraft(const std::filesystem::path& draft);

// Commits the draft as its folder's newest checkpoint, atomically and durably.
absl::Status Publish(const std::filesystem::path& draft, const Manifest& manifest);

// Removes the files of a checkpoint that kvtrain wrote, and then its folder if that is empty.
absl::Status RemoveSavedFiles(const std::filesystem::path& checkpoint);
// Removes all checkpoints but the newest `keep`, the best, symbolic links to checkpoints, and those
// that any of these build on.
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
