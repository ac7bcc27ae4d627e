#pragma once

#include <cstdio>
#include <filesystem>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace kvtrain {

// A file whose every write is flushed and checked, so that a full disk is an error.
class OutputFile {
 public:
  enum class Mode : uint8_t { kTruncate, kAppend };

  // Makes the file's folder if need be.
  static absl::StatusOr<OutputFile> Open(const std::filesystem::path& path, Mode mode);

  static OutputFile StandardOutput();

  // Replaces the file with the pieces, through WriteAtomically.
  static absl::Status Replace(const std::filesystem::path& path,
                              std::span<const std::string_view> pieces);

  absl::Status Write(std::string_view bytes);
  // Returns once all that was written would survive a loss of power.
  absl::Status Sync();

 private:
  OutputFile(std::filesystem::path path, FILE* file);

  std::filesystem::path path_;
  std::unique_ptr<FILE, int (*)(FILE*)> file_;
};

// Calls `write` to create and sync a temporary file, and then renames that to `path`, durably. So
// `path` has either the whole new file or what it had before. The temporary file is `path` plus
// `suffix`, so the next write reuses one that a killed process has left.
absl::Status WriteAtomically(
    const std::filesystem::path& path,
    const std::function<absl::Status(const std::filesystem::path& temporary)>& write,
    const std::string& suffix = ".kvtrain-partial");

// Syncs a folder, so that files created or renamed in it survive a loss of power.
absl::Status SyncFolder(const std::filesystem::path& folder);

}  // namespace kvtrain
