// Robust estimates of a quantity's mean and standard deviation, which ignore a few outliers.
#pragma once

#include <cmath>
#include <cstdint>
#include <optional>
#include <vector>

#include "worker/data/histogram.h"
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

// Summarizes a stream of values in fixed memory. The result does not depend on their order.
class NumberProfile {
 public:
  static constexpr size_t kMaxBuckets = 1024;

  struct Summary {
    // Computed without the outliers.
    Scale scale;
    // None if all values are 0.
    std::optional<OutlierBounds> bounds;
    // Whether the ordinary values are all the same, so that the scale's deviation is a placeholder.
    bool is_constant = true;
  };

  NumberProfile() : NumberProfile(kMaxBuckets) {}
  explicit NumberProfile(size_t buckets) : buckets_(buckets), others_(buckets) {}

  void Add(double value);

  nlohmann::json State() const;
  void Merge(const nlohmann::json& state);

  double Mean() const;
  // From the lowest value to the highest, in up to 64 steps of equal numbers of values.
  std::vector<double> Quantiles() const;

  Summary AsFeature() const;
  // Clipping a true target makes a model wrong, so a target's outliers must be both rarer and
  // further out than a feature's.
  Summary AsTarget() const;

  bool HasOutliers(const OutlierBounds& bounds) const;

 private:
  std::vector<Histogram::Bucket> BucketsWithZeros() const;
  // The nonzero values, or some that are spread evenly over their ranks. Sorted.
  std::vector<double> Sample() const;
  Summary Inside(OutlierBounds bounds) const;

  size_t buckets_;
  // Zeros are counted apart, or they would crowd the rest out of the sample.
  uint64_t zeros_ = 0;
  uint64_t nonzeros_ = 0;
  Histogram others_;
};

}  // namespace kvtrain
