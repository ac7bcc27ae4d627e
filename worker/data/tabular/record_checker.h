#pragma once

#include <optional>
#include <span>
#include <vector>

#include "worker/data/tabular/number_format.h"
#include "worker/data/tabular/schema.h"

namespace kvtrain {

// The first pass over tables whose schema is known, as in validation and prediction. It checks that
// the records fit the schema, and detects how their numbers are written.
class RecordChecker {
 public:
  // The schema must outlive it. With a `target`, the label is a number in that format.
  RecordChecker(const Schema& schema, size_t files, DecimalMark given,
                const std::optional<NumberFormat>& target = {});

  // `indices` are those of the schema's columns, and then of the label if there is a target. It
  // fills `example` as if every ambiguous number had a decimal point.
  absl::Status Check(size_t file, const RowReader& row, std::span<const size_t> indices,
                     Example& example);

  // By file: the decimal marks of the schema's columns, and then of the label.
  absl::StatusOr<std::vector<std::vector<DecimalMark>>> Finish();

  NumberFormatDetector& number_formats() { return number_formats_; }

 private:
  const Schema& schema_;
  // The indices of the numeric columns.
  std::vector<size_t> watched_;
  std::vector<DecimalMark> points_;
  NumberFormatDetector number_formats_;
};

}  // namespace kvtrain
