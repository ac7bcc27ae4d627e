#pragma once

#include <algorithm>
#include <filesystem>
#include <span>
#include <string>

#include "kvstore/blob/blob.h"

namespace kvtrain {

// Returns up to `count` bytes from the start of a file or an object. The result is empty if that
// cannot be read, or is not a regular file.
inline std::string ReadStart(const std::filesystem::path& path, size_t count) {
  const auto reader = blob::OpenReader(path);
  if (!reader.ok()) return "";
  std::string bytes(std::min<uint64_t>((*reader)->size(), count), 0);
  return (*reader)->ReadAt(0, std::as_writable_bytes(std::span(bytes))).ok() ? bytes : "";
}

}  // namespace kvtrain
