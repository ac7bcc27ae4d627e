// What a file system says of a file, in enough detail to notice that it has changed.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace kvtrain {

struct FileStatus {
  // Changes whenever the file does, and is never 0.
  uint64_t Stamp() const;

  std::string name;
  bool is_folder = false;
  uint64_t bytes = 0;
  // In nanoseconds since 1970: mtime, ctime and the time of creation. An object has only the
  // first, and some file systems lack the last, which is then 0.
  int64_t modified = 0;
  int64_t changed = 0;
  int64_t created = 0;
  uint64_t inode = 0;
};

// For a local path. It follows symbolic links, and is NotFound for a pipe or a device too.
absl::StatusOr<FileStatus> StatLocalFile(const std::filesystem::path& path);

// The files and folders in a local or remote folder, without symbolic links to folders.
absl::StatusOr<std::vector<FileStatus>> ListFileStatuses(const std::filesystem::path& folder);

// Whether every process that can write to the folder runs under this kernel, unlike with NFS.
bool IsOnLocalDisk(const std::filesystem::path& folder);

enum class Writers : uint8_t { kNone, kSome, kUnknown };

// Whether a process has this file of a local disk open for writing. The kernel tells only the
// file's owner, and root.
Writers FindWriters(const std::filesystem::path& path);

// Whether a local file's last byte is that of a line ending.
bool EndsWithNewline(const std::filesystem::path& path);

}  // namespace kvtrain
