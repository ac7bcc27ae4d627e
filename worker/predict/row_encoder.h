#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "worker/data/dataset.h"
#include "worker/data/tabular/schema.h"
#include "worker/predictor.h"

namespace kvtrain {

// Turns a program's values into examples: those that `kvtrain predict` makes of a file with the
// same values. Thread-safe.
class RowEncoder {
 public:
  using Cell = Predictor::Cell;

  // The schema must outlive it.
  explicit RowEncoder(const Schema& schema);

  const std::vector<Column>& columns() const { return schema_.columns(); }
  // The column with this name, in any case and Unicode form.
  std::optional<size_t> FindColumn(std::string_view name) const;

  // Appends an example for each row of `cells`. The error names the row and the column, and leaves
  // the rows before it appended.
  absl::Status Append(std::span<const Cell> cells, Dataset& data) const;

 private:
  const Schema& schema_;
  const std::vector<DecimalMark> trained_marks_;
  std::vector<size_t> in_order_;
  absl::flat_hash_map<std::string, size_t> by_name_;
  // Nothing for a form that several columns share.
  absl::flat_hash_map<std::string, std::optional<size_t>> by_folded_name_;
};

}  // namespace kvtrain
