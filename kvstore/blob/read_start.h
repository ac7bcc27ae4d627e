#pragma once

#include <filesystem>
#include <fstream>
#include <string>

namespace kvtrain {

// Returns up to `count` bytes from the start of a file. The result is empty if the file cannot be
// read, or is not a regular file.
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
