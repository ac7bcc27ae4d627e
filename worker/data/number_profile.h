// Robust estimates of a quantity's mean and standard deviation, which ignore a few outliers.
#pragma once

#include <cmath>
#include <cstdint>
#include <optional>
#include <vector>

#include "kernels/random.h"
#include "worker/data/moments.h"

namespace kvtrain {

// A value below `low` or above `high` is an outlier, and is clipped to the nearest ordinary value.
struct OutlierBounds {
  bool Excludes(double value) const { return value < low || value > high; }
  double Clip(double value) const {
    if (value < low) return min_ordinary;
    return value > high ? max_ordinary : value;
  }

  double low;
  double high;
  double min_ordinary;
  double max_ordinary;
};

// Summarizes a stream of values in fixed memory. The same values in the same order give the same
// result.
class NumberProfile {
 public:
  struct Summary {
    // Computed without the outliers.
    Scale scale;
    // None if all values are 0.
    std::optional<OutlierBounds> bounds;
    // Whether the ordinary values are all the same, so that the scale's deviation is a placeholder.
    bool is_constant = true;
  };

  void Add(double value);

  Summary AsFeature() const;
  // Clipping a true target makes a model wrong, so a target's outliers must be both rarer and
  // further out than a feature's.
  Summary AsTarget() const;

  bool HasOutliers(const OutlierBounds& bounds) const {
    return bounds.Excludes(min_) || bounds.Excludes(max_);
  }

 private:
  Summary Inside(OutlierBounds bounds) const;

  Moments moments_;
  double min_ = HUGE_VAL;
  double max_ = -HUGE_VAL;
  // Zeros are counted apart, or they would crowd the rest out of the sample.
  uint64_t zeros_ = 0;
  uint64_t others_ = 0;
  // A reservoir sample of the nonzero values.
  std::vector<double> sample_;
  Random random_{0};
};

}  // namespace kvtrain
