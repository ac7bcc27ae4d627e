#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"

namespace kvtrain {

// In a folder while a job holds it. One that a killed job has left means nothing.
constexpr const char* kFolderLockFile = ".kvtrain.lock";

// Random, and never 0.
uint64_t NewJobId();

// Keeps other jobs out of a folder, while any number of one job's processes may hold it.
//
// Each takes a shared lock on the byte of the lock file that its job's id selects, and then looks
// for locks on the other bytes. The system releases them when a process dies. A file system that
// has no locks goes unguarded.
class FolderLock {
 public:
  // A folder has one scheduler at a time, even of one job.
  enum class Holder : uint8_t { kAny, kScheduler };

  // Makes the folder if need be. InvalidArgument if another job still holds it after a second.
  static absl::StatusOr<std::unique_ptr<FolderLock>> Take(const std::filesystem::path& folder,
                                                          uint64_t job,
                                                          Holder holder = Holder::kAny);
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;
  // The last holder removes the file, and the folders that it made if they are still empty.
  ~FolderLock();

  // False once someone has removed the lock file, or the folder with it.
  bool IsIntact() const;

 private:
  explicit FolderLock(std::filesystem::path path) : path_(std::move(path)) {}

  // NotFound if a folder on the way has gone.
  absl::Status Open();
  bool TryLock(uint64_t job, Holder holder) const;

  const std::filesystem::path path_;
  int descriptor_ = -1;
  // The deepest first.
  std::vector<std::filesystem::path> made_;
};

}  // namespace kvtrain
