#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "kvstore/blob/blob.h"

namespace kvtrain {

// A zstd frame can be read only from its start, and most files are one frame. This is a temporary
// file with the same content in short frames. It has no name, so it goes when the process does.
struct SeekableCopy {
  static constexpr uint64_t kFrameBytes = 256 << 10;

  // Fills the span with the content, and returns how much that was: less only at the end.
  using ReadContent = absl::FunctionRef<absl::StatusOr<size_t>(std::span<unsigned char>)>;

  // The process keeps the copies that it has used last, and calls `read` only to make a new one.
  static absl::StatusOr<std::shared_ptr<const SeekableCopy>> Of(const std::string& path,
                                                                ReadContent read);

  std::shared_ptr<const blob::Reader> file;
  // Where each frame starts in the file.
  std::vector<uint64_t> frames;
};

}  // namespace kvtrain
