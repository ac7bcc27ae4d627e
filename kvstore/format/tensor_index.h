// The header of a safetensors file: what its tensors are, and where. Errors do not name the file.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "kvstore/blob/blob.h"

namespace kvtrain {

// A run of a file's bytes.
struct Extent {
  uint64_t offset = 0;
  uint64_t bytes = 0;
};

class TensorIndex {
 public:
  struct Entry {
    std::string dtype;
    std::vector<uint64_t> shape;
    Extent extent;
  };

  // Both return InvalidArgument for a malformed header.
  static absl::StatusOr<TensorIndex> Read(const blob::Reader& file);
  // `start` is the file's first bytes, and holds at least the header.
  static absl::StatusOr<TensorIndex> Parse(std::string_view start, uint64_t file_bytes);

  const std::map<std::string, std::string>& metadata() const { return metadata_; }
  const std::map<std::string, Entry>& tensors() const { return tensors_; }
  // Empty if there is no such tensor.
  std::vector<uint64_t> ShapeOf(const std::string& name) const;
  // Returns an error unless the tensor has this type and shape.
  absl::StatusOr<Extent> Find(const std::string& name, const char* dtype,
                              const std::vector<uint64_t>& shape) const;

 private:
  std::map<std::string, std::string> metadata_;
  std::map<std::string, Entry> tensors_;
};

}  // namespace kvtrain
