#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <span>

#include "kvstore/blob/blob.h"

namespace kvtrain::blob {

// A file in memory, read-only and by mmap. It holds no descriptor.
class MappedFile final : public Reader {
 public:
  // An object is mapped as an UnnamedCopy, and what is no regular file as empty. Errors do not name
  // the file, and are InvalidArgument if the file itself is at fault.
  static absl::StatusOr<std::shared_ptr<MappedFile>> Open(const std::filesystem::path& path);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile() override;

  std::span<const std::byte> bytes() const { return bytes_; }
  uint64_t size() const override { return bytes_.size(); }
  absl::Status ReadAt(uint64_t offset, std::span<std::byte> out) const override;

  // Takes the pages that hold `part` of the bytes out of this process's memory, until their next
  // use.
  void DropPages(std::span<const std::byte> part) const;

 private:
  explicit MappedFile(std::span<std::byte> bytes) : bytes_(bytes) {}

  const std::span<std::byte> bytes_;
};

}  // namespace kvtrain::blob
