#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "kvstore/format/row_export.h"
#include "kvstore/format/tensor_file.h"

namespace kvtrain {

// A table of an exported model, in any ExportType. It reads only the rows that are looked up.
class ExportedTable {
 public:
  // The file must outlive it.
  absl::Status Load(const TensorFile& file, const std::string& name, size_t width);

  // A row for each id, valid until the next call. An id that training never stored has zeros.
  const float* LookUp(std::span<const uint64_t> ids);

 private:
  ExportType type_ = ExportType::kFloat32;
  size_t width_ = 0;
  std::span<const int64_t> ids_;
  std::span<const std::byte> rows_;
  // Null unless the rows are int8.
  const float* scales_ = nullptr;
  std::vector<float> found_;
};

}  // namespace kvtrain
