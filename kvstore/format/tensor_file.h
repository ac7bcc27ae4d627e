#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kvstore/format/safetensors.h"
#include "kvstore/format/tensor_index.h"

namespace kvtrain {

// Reads a safetensors file by mapping it into memory, so that a table costs only the rows that are
// read. Errors do not name the file.
class TensorFile {
 public:
  // A remote file is first downloaded into a temporary file that has no name.
  static absl::StatusOr<TensorFile> Open(const std::string& path);
  // `bytes` must outlive the result.
  static absl::StatusOr<TensorFile> InMemory(std::span<const std::byte> bytes);

  // The whole file.
  std::span<const std::byte> bytes() const { return bytes_; }
  const std::map<std::string, std::string>& metadata() const { return index_.metadata(); }
  const std::map<std::string, SafeTensor>& tensors() const { return tensors_; }
  // Empty if there is no such tensor.
  std::vector<uint64_t> ShapeOf(const std::string& name) const { return index_.ShapeOf(name); }

  // Returns an error unless the tensor has this shape. The values live as long as the TensorFile.
  absl::StatusOr<const float*> Floats(const std::string& name,
                                      const std::vector<uint64_t>& shape) const;
  absl::StatusOr<std::span<const int64_t>> Ids(const std::string& name) const;
  // Unlike Floats and Ids, BytesOf accepts a tensor at any alignment.
  absl::StatusOr<std::span<const std::byte>> BytesOf(const std::string& name, const char* dtype,
                                                     const std::vector<uint64_t>& shape) const;

  // Appends `part` of the file to `sink`, and drops its pages from memory along the way.
  void ReadOnce(std::span<const std::byte> part, ByteSink& sink) const;

 private:
  absl::Status ReadHeader(std::span<const std::byte> file);
  absl::StatusOr<const void*> Find(const std::string& name, const char* dtype,
                                   const std::vector<uint64_t>& shape) const;

  std::shared_ptr<void> mapping_;
  std::span<const std::byte> bytes_;
  TensorIndex index_;
  std::map<std::string, SafeTensor> tensors_;
};

}  // namespace kvtrain
