#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include "absl/status/statusor.h"

namespace kvtrain::blob {

// A copy of a file or an object in TMPDIR. It has no name there, so nobody else can change it, and
// it is gone once this object and all mappings of it are, however the process ends.
class UnnamedCopy {
 public:
  static absl::StatusOr<std::unique_ptr<UnnamedCopy>> Of(const std::filesystem::path& path);
  UnnamedCopy(const UnnamedCopy&) = delete;
  UnnamedCopy& operator=(const UnnamedCopy&) = delete;
  ~UnnamedCopy();

  // By which this process can open it.
  std::string path() const;

 private:
  explicit UnnamedCopy(int descriptor) : descriptor_(descriptor) {}

  const int descriptor_;
};

}  // namespace kvtrain::blob
