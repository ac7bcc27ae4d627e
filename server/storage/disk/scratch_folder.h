#pragma once

#include <sys/types.h>

#include <filesystem>
#include <memory>
#include <utility>

#include "absl/status/statusor.h"

namespace kvtrain {

// A new folder that only its owner may read, and that is removed with all it holds, also if this
// process is killed. Any number of processes may have theirs under one parent.
class ScratchFolder {
 public:
  // Also removes the scratch folders that are left in `parent`, as after a power cut.
  static absl::StatusOr<std::unique_ptr<ScratchFolder>> Make(const std::filesystem::path& parent);
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder();

  const std::filesystem::path& path() const { return path_; }
  void Remove() const;

 private:
  explicit ScratchFolder(std::filesystem::path path) : path_(std::move(path)) {}

  // The watchdog is a process that removes the folder once its pipe from this process closes.
  absl::Status StartWatchdog();

  const std::filesystem::path path_;
  int lock_ = -1;
  int watchdog_pipe_ = -1;
  pid_t watchdog_ = 0;
};

}  // namespace kvtrain
