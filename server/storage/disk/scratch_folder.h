#pragma once

#include <filesystem>
#include <memory>
#include <utility>

#include "absl/status/statusor.h"

namespace kvtrain {

// A new folder that only its owner may read, and that is removed with all it holds. Any number of
// processes may have theirs under one parent.
class ScratchFolder {
 public:
  // Also removes the scratch folders that killed processes have left in `parent`.
  static absl::StatusOr<std::unique_ptr<ScratchFolder>> Make(const std::filesystem::path& parent);
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder();

  const std::filesystem::path& path() const { return path_; }
  void Remove() const;

 private:
  explicit ScratchFolder(std::filesystem::path path) : path_(std::move(path)) {}

  const std::filesystem::path path_;
  int lock_ = -1;
};

}  // namespace kvtrain
