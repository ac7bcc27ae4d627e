#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kvstore/format/safetensors.h"

namespace kvtrain {

class ByteSink;

// A safetensors file, mapped into memory, so that a table costs only the rows that are read.
// Errors give only the cause.
class TensorFile {
 public:
  static absl::StatusOr<TensorFile> Open(const std::string& path);
  // The bytes must outlive it.
  static absl::StatusOr<TensorFile> InMemory(std::span<const std::byte> bytes);

  // The whole file.
  std::span<const std::byte> bytes() const { return bytes_; }
  const std::map<std::string, std::string>& metadata() const { return metadata_; }
  const std::map<std::string, SafeTensor>& tensors() const { return tensors_; }
  // Empty if there is no such tensor.
  std::vector<uint64_t> ShapeOf(const std::string& name) const;

  // An error unless the tensor has this shape. They live as long as the file.
  absl::StatusOr<const float*> Floats(const std::string& name,
                                      const std::vector<uint64_t>& shape) const;
  absl::StatusOr<std::span<const int64_t>> Ids(const std::string& name) const;
  // These may have any alignment.
  absl::StatusOr<std::span<const std::byte>> BytesOf(const std::string& name, const char* dtype,
                                                     const std::vector<uint64_t>& shape) const;

  // Gives some of the file's bytes to `sink`, and lets their pages go as it proceeds.
  void ReadOnce(std::span<const std::byte> part, ByteSink& sink) const;

 private:
  absl::Status ReadHeader(std::span<const std::byte> file);
  absl::StatusOr<const void*> Find(const std::string& name, const char* dtype,
                                   const std::vector<uint64_t>& shape) const;

  std::shared_ptr<void> mapping_;
  std::span<const std::byte> bytes_;
  std::map<std::string, std::string> metadata_;
  std::map<std::string, SafeTensor> tensors_;
};

}  // namespace kvtrain
