#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kvstore/format/tensor_file.h"
#include "worker/predict/mapped_table.h"

namespace kvtrain {

// A model's values, as views of mapped files, whether those are an export or a checkpoint.
struct MappedModel {
  // Of floats.
  struct Dense {
    std::vector<uint64_t> shape;
    std::vector<std::span<const std::byte>> chunks;
  };

  // Reads the file once, to check it against its checksums. Errors do not name it.
  static absl::StatusOr<MappedModel> OfExport(TensorFile opened);

  // Whether `kvtrain train` described it. Any other model is of use only for its tables.
  bool is_built_in() const { return metadata.contains("classes"); }
  // Empty if there is no such dense tensor.
  std::vector<uint64_t> ShapeOf(const std::string& name) const;

  std::map<std::string, std::string> metadata;
  std::map<std::string, Dense> dense;
  std::map<std::string, MappedTable> tables;
  // What the chunks are views of.
  std::vector<std::shared_ptr<const void>> owners;
};

}  // namespace kvtrain
