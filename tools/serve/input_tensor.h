#pragma once

#include <cstddef>
#include <string_view>
#include <vector>

#include "tools/serve/json_request.h"

namespace kvtrain::serve {

// An entry of `inputs` in a request of the Open Inference Protocol. Errors do not name it.
class InputTensor {
 public:
  // If its values are binary, it takes them off the front of `binary`.
  static absl::StatusOr<InputTensor> Read(JsonObject input, absl::string_view& binary);

  // Its first dimension, and the product of the others.
  size_t rows() const { return rows_; }
  size_t row_size() const { return row_size_; }

  // In row-major order.
  absl::StatusOr<std::vector<Cell>> Values() const;

 private:
  absl::Status ReadShape(JsonArray shape);

  std::string_view datatype_;
  size_t rows_ = 1;
  size_t row_size_ = 1;
  // Without it, the values are `bytes_`.
  std::optional<JsonArray> data_;
  absl::string_view bytes_;
};

}  // namespace kvtrain::serve
