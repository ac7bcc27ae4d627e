#pragma once

#include <filesystem>
#include <fstream>
#include <string>

namespace kvtrain {

// A file's first bytes, up to `count`, by which to tell who wrote it. Empty if it cannot be read,
// or is not a regular file.
inline std::string ReadStart(const std::filesystem::path& path, size_t count) {
  std::error_code error;
  const uintmax_t size = std::filesystem::file_size(path, error);
  if (error) return "";
  std::string bytes(size < count ? size : count, 0);
  std::ifstream file(path, std::ios::binary);
  bytes.resize(file.read(bytes.data(), std::ssize(bytes)).gcount());
  return bytes;
}

}  // namespace kvtrain
