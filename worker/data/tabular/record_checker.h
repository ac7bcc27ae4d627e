#pragma once

#include <optional>
#include <span>
#include <vector>

#include "worker/data/tabular/notation.h"
#include "worker/data/tabular/schema.h"

namespace kvtrain {

// The first reading of tables whose schema is settled, as in validation and prediction. It checks
// that the records fit the schema, and finds how their numbers are written.
class RecordChecker {
 public:
  // The schema must outlive it. With a `target`, the label is a number written like that.
  RecordChecker(const Schema& schema, size_t files, DecimalMark given,
                const std::optional<Notation>& target = {});

  // `places` are those of the schema's columns, and then of the label if there is a target. The
  // example is as if every ambiguous number had a decimal point.
  absl::Status Check(size_t file, const RowReader& row, std::span<const size_t> places,
                     Example& example);

  // By file: the decimal marks of the schema's columns, and then of the label.
  absl::StatusOr<std::vector<std::vector<DecimalMark>>> Finish();

 private:
  const Schema& schema_;
  // Those that hold numbers.
  std::vector<size_t> watched_;
  std::vector<DecimalMark> points_;
  NotationFinder notations_;
};

}  // namespace kvtrain
