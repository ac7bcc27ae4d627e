// What the two kinds of prediction request have in common.
#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <string>

#include "absl/status/status.h"
#include "worker/predict/snapshot.h"

namespace kvtrain::serve {

// One request's part of what Snapshot::Predict has given.
struct Predictions {
  size_t rows() const { return values.size() / snapshot.values_per_prediction(); }
  // Empty for regression.
  const std::vector<std::string>& classes() const { return snapshot.description().classes; }
  std::span<const double> ProbabilitiesOf(size_t row) const {
    return values.subspan(row * classes().size(), classes().size());
  }
  const std::string& ClassOf(size_t row) const {
    const std::span<const double> each = ProbabilitiesOf(row);
    return classes()[std::max_element(each.begin(), each.end()) - each.begin()];
  }

  const Snapshot& snapshot;
  std::span<const double> values;
};

// Appends whole images to a dataset of them.
absl::Status AppendImages(std::span<const Predictor::Cell> pixels, Dataset& data);

}  // namespace kvtrain::serve
