// Finds the versions of a model that a path holds, without reading them.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace kvtrain {

// Tells a file from one that has replaced it. For a checkpoint, that file is its manifest.
struct FileStamp {
  bool operator==(const FileStamp&) const = default;

  std::filesystem::path file;
  uint64_t bytes = 0;
  absl::Time modified = absl::InfinitePast();
};

// NotFound if the file is not there.
absl::StatusOr<FileStamp> StampOf(const std::filesystem::path& file);

struct SavedVersions {
  // `path` is a model's file, a checkpoint, a folder of checkpoints or a job's folder. If nothing
  // is there, the result is empty.
  static absl::StatusOr<SavedVersions> At(const std::filesystem::path& path);

  // The number of the checkpoint that `exported` was made from, or 0 if there is none.
  uint64_t ExportedNumber() const;

  // Set unless the run has gone on since its export, or has none. It then supersedes the others.
  std::optional<FileStamp> exported;
  // Newest first. Some may be unfinished.
  std::vector<std::filesystem::path> checkpoints;
};

}  // namespace kvtrain
