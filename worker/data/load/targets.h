#pragma once

#include <optional>

#include "absl/strings/str_format.h"
#include "worker/data/load/data.h"
#include "worker/data/number_profile.h"

namespace kvtrain {

// Sets the scale of `data`'s target from the training targets. If any is an outlier, returns the
// bounds to clip them to: under squared error, one would outweigh all other examples.
inline std::optional<OutlierBounds> FitTarget(const NumberProfile& targets, int rules, Data& data) {
  const NumberProfile::Summary summary = targets.AsTarget();
  data.target = summary.scale;
  const std::optional<OutlierBounds>& bounds = summary.bounds;
  if (rules == kLiteralRules || !bounds || !targets.HasOutliers(*bounds)) return std::nullopt;
  data.notes.push_back(
      absl::StrFormat("training labels beyond %.6g to %.6g are outliers, and count as %.6g or %.6g",
                      bounds->low, bounds->high, bounds->min_ordinary, bounds->max_ordinary));
  return bounds;
}

}  // namespace kvtrain
