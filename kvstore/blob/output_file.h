#pragma once

#include <cstdio>
#include <filesystem>
#include <functional>
#include <memory>
#include <span>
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

  // Writes the pieces so that `path` has either all of them or what it had before.
  static absl::Status Replace(const std::filesystem::path& path,
                              std::span<const std::string_view> pieces);

  absl::Status Write(std::string_view bytes);
  // Returns once all that was written would outlive the host.
  absl::Status Sync();

 private:
  OutputFile(std::filesystem::path path, FILE* file);

  std::filesystem::path path_;
  std::unique_ptr<FILE, int (*)(FILE*)> file_;
};

// Has `write` make and sync a file beside `path`, which then takes that name, durably.
absl::Status ReplaceThroughDraft(
    const std::filesystem::path& path,
    const std::function<absl::Status(const std::filesystem::path& draft)>& write);

// Makes the names in a folder durable.
absl::Status SyncFolder(const std::filesystem::path& folder);

}  // namespace kvtrain
