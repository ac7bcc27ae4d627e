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

  // Both may add features. Thread-safe.
  void Apply(Example& example) const;
  void Apply(Dataset& data, const OnProgress& on_progress) const;

  // For people. Empty if the training values stay as they are.
  std::string Describe() const;

 private:
  struct OwnScale {
    Scale scale;
    std::optional<Fences> fences;
    // A centred value does not show that the feature is there, so this id of value 1 does.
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
