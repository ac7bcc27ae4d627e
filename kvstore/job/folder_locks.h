#pragma once

#include <cstdint>
#include <filesystem>
#include <list>
#include <memory>
#include <mutex>

#include "absl/status/status.h"
#include "kvstore/blob/folder_lock.h"

namespace kvtrain {

// The folder locks that one worker holds for its job. Thread-safe.
class FolderLocks {
 public:
  // Each lock takes a file descriptor, and a program may save to a new folder every time. So only
  // the most recently used kWhileRecent locks are kept.
  enum class Lifetime : uint8_t { kWhileRecent, kUntilReleased };

  absl::Status Take(const std::filesystem::path& folder, uint64_t job, Lifetime lifetime);
  void Release(const std::filesystem::path& folder);
  void Clear();

 private:
  struct Entry {
    std::filesystem::path folder;
    Lifetime lifetime;
    std::unique_ptr<FolderLock> lock;
  };

  std::mutex mutex_;
  // The locks, most recently used first.
  std::list<Entry> entries_;
};

}  // namespace kvtrain
