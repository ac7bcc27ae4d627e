#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"

namespace kvtrain {
namespace blob {
class Lease;
}  // namespace blob

// This file is in a folder while a job holds it. A file left by a killed job locks nothing.
constexpr const char* kFolderLockFile = ".kvtrain.lock";

// Keeps other jobs out of a folder, while any number of one job's processes may hold it.
//
// Each process takes a shared lock on the byte of the lock file that its job's id selects, and then
// looks for locks on the other bytes. The kernel releases a process's locks when it dies. A file
// system without locks gives no protection. A remote folder is held by a blob::Lease instead.
class FolderLock {
 public:
  // kScheduler also excludes other schedulers of the same job.
  enum class Holder : uint8_t { kAny, kScheduler };

  // Makes the folder if need be. InvalidArgument if another job still holds it after a second.
  static absl::StatusOr<std::unique_ptr<FolderLock>> Take(const std::filesystem::path& folder,
                                                          uint64_t job,
                                                          Holder holder = Holder::kAny);
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;
  // The last holder removes the file, and the folders that it made if they are still empty.
  ~FolderLock();

  // False once someone has removed the lock file or the folder, or while a lease has lapsed.
  bool IsIntact() const;

 private:
  explicit FolderLock(std::filesystem::path path) : path_(std::move(path)) {}

  // Returns NotFound if one of the path's folders was removed meanwhile.
  absl::Status Open();
  bool TryLock(uint64_t job, Holder holder) const;

  const std::filesystem::path path_;
  int descriptor_ = -1;
  std::shared_ptr<const blob::Lease> lease_;
  // The folders that Open created, deepest first.
  std::vector<std::filesystem::path> created_folders_;
};

}  // namespace kvtrain
