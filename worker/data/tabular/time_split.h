#pragma once

#include <cstddef>
#include <string>

#include "absl/status/statusor.h"
#include "kvstore/base/status.h"
#include "worker/data/text/cells.h"
#include "worker/data/text/numbers.h"
#include "worker/data/text/times.h"

namespace kvtrain {

// One side of --valid-after: the records whose cell is after a bound, or the others.
struct TimeSplit {
  absl::StatusOr<bool> Has(absl::string_view cell) const {
    if (IsMissing(cell)) return Invalid("--valid-after: the cell that it compares is missing");
    const std::optional<double> value =
        is_time ? ReadTime(cell, order) : ReadNumber(cell, DecimalMark::kUnknown);
    if (value) return (*value > bound) == later_side;
    return Invalid("--valid-after compares ", is_time ? "times" : "numbers", ", but ", Quoted(cell),
                   " ",
                   is_time ? WhyNoTime(cell, order) : WhyNoNumber(cell, DecimalMark::kUnknown));
  }

  size_t column = 0;
  double bound = 0;
  bool is_time = false;
  DateOrder order = DateOrder::kUnknown;
  bool later_side = false;
};

}  // namespace kvtrain
