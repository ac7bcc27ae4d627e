// Files and objects alike. A path is local, or else it is s3://BUCKET/KEY. An error names the path,
// and is NotFound if nothing is there.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace kvtrain::blob {

// s3:/BUCKET/KEY counts too, since pathlib and lexically_normal make that of it. A remote path must
// not be given to std::filesystem's functions that look at files or at the working folder.
bool IsRemote(const std::filesystem::path& path);
// The path as every process can use it, whatever its working folder, with no slash at its end.
std::filesystem::path Absolute(const std::filesystem::path& path);

// Thread-safe. A remote read is a request, so it should be for a megabyte or more.
class Reader {
 public:
  virtual ~Reader() = default;
  virtual uint64_t size() const = 0;
  // Fills all of `out`, or returns an error.
  virtual absl::Status ReadAt(uint64_t offset, std::span<std::byte> out) const = 0;
};

// The path has what it had before until Commit, and then all that was appended, durably.
class Writer {
 public:
  virtual ~Writer() = default;
  virtual absl::Status Append(std::string_view bytes) = 0;
  virtual absl::Status Commit() = 0;
};

struct Entry {
  std::string name;
  // A symbolic link is not a folder.
  bool is_folder = false;
  uint64_t bytes = 0;
  // When an object was written, in seconds by its store's clock. 0 for a local file.
  int64_t modified = 0;
};

// Follows symbolic links.
absl::StatusOr<Entry> Stat(const std::filesystem::path& path);
// An error if it cannot be told.
absl::StatusOr<bool> Exists(const std::filesystem::path& path);

absl::StatusOr<std::shared_ptr<const Reader>> OpenReader(const std::filesystem::path& path);
// `bytes` is how much will be appended, or 0 if that is unknown. Makes the folder if need be.
absl::StatusOr<std::unique_ptr<Writer>> OpenWriter(const std::filesystem::path& path,
                                                   uint64_t bytes);

absl::StatusOr<std::string> Read(const std::filesystem::path& path);
absl::Status Write(const std::filesystem::path& path, std::string_view bytes);

// What a folder holds, in order of name. A folder may remain after its last file has been removed.
absl::StatusOr<std::vector<Entry>> List(const std::filesystem::path& folder);

// These two are OK if nothing is there. The first also removes an empty folder.
absl::Status Remove(const std::filesystem::path& file);
absl::Status RemoveFolder(const std::filesystem::path& folder);

}  // namespace kvtrain::blob
