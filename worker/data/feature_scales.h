// How the values of LibSVM features are brought to a size near 1, whatever their units. It is
// stored with the model; docs/data.md states the rules.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "worker/data/dataset.h"
#include "worker/data/number_profile.h"
#include "worker/data/progress.h"

namespace kvtrain {

class FeatureScales {
 public:
  static FeatureScales Fit(const Dataset& data, const OnProgress& on_progress);

  static absl::StatusOr<FeatureScales> FromJson(const std::string& text);
  std::string ToJson() const;

  // Rescales the values, and may add derived features. Thread-safe.
  void Apply(Example& example) const;
  void Apply(Dataset& data, const OnProgress& on_progress) const;

  // A note for the user. Empty if the training values stay as they are.
  std::string Describe() const;

 private:
  struct OwnScale {
    Scale scale;
    std::optional<OutlierBounds> bounds;
    // A centred value may be 0 although the feature is present, so this id is added with value 1.
    std::optional<uint64_t> presence_id;
    // A heavy tail leaves most values near 0, so a further feature has asinh(value / log_unit).
    std::optional<double> log_unit;
  };

  static OwnScale ScaleOf(uint64_t id, const NumberProfile& profile, uint64_t count,
                          size_t examples);

  absl::flat_hash_map<uint64_t, OwnScale> own_;
  // Divides the values of all other ids.
  double common_unit_ = 1;
};

}  // namespace kvtrain
