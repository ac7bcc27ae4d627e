#pragma once

#include <cstdint>
#include <filesystem>
#include <list>
#include <memory>
#include <mutex>

#include "absl/status/status.h"
#include "kvstore/blob/folder_lock.h"

namespace kvtrain {

// The folders that one worker holds for its job. Thread-safe.
class FolderLocks {
 public:
  // Each lock takes a descriptor, and a program may save to a new folder every time. So of those
  // taken for saves, only the most recent are kept.
  enum class Term : uint8_t { kWhileRecent, kUntilReleased };

  absl::Status Take(const std::filesystem::path& folder, uint64_t job, Term term);
  void Release(const std::filesystem::path& folder);
  void Clear();

 private:
  struct Held {
    std::filesystem::path folder;
    Term term;
    std::unique_ptr<FolderLock> lock;
  };

  std::mutex mutex_;
  // The most recently used first.
  std::list<Held> held_;
};

}  // namespace kvtrain
