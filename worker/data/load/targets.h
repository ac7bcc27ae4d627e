#pragma once

#include <optional>

#include "absl/strings/str_format.h"
#include "worker/data/load/data.h"
#include "worker/data/number_profile.h"

namespace kvtrain {

// Sets the scale of `data`'s target from the training targets. Returns the fences by which to limit
// those, if any is an outlier: under squared error, one would outweigh all other examples.
inline std::optional<Fences> SettleTarget(const NumberProfile& targets, int rules, Data& data) {
  const NumberProfile::Summary summary = targets.AsTarget();
  data.target = summary.scale;
  const std::optional<Fences>& fences = summary.fences;
  if (rules == kLiteralRules || !fences || !targets.HasOutliers(*fences)) return std::nullopt;
  data.notes.push_back(
      absl::StrFormat("training labels beyond %.6g to %.6g are outliers, and count as %.6g or %.6g",
                      fences->low, fences->high, fences->min_ordinary, fences->max_ordinary));
  return fences;
}

}  // namespace kvtrain
