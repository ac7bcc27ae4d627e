// The centre and spread of a quantity, which a few outliers do not spoil.
#pragma once

#include <cmath>
#include <cstdint>
#include <optional>
#include <vector>

#include "kernels/random.h"
#include "worker/data/moments.h"

namespace kvtrain {

// A value outside the fences is an outlier, and counts as the nearest ordinary value.
struct Fences {
  bool Excludes(double value) const { return value < low || value > high; }
  double Limit(double value) const {
    if (value < low) return min_ordinary;
    return value > high ? max_ordinary : value;
  }

  double low;
  double high;
  double min_ordinary;
  double max_ordinary;
};

// Watches values go by, in fixed memory. The same values in the same order give the same result.
class NumberProfile {
 public:
  struct Summary {
    // Of the ordinary values.
    Scale scale;
    // None if all values are 0.
    std::optional<Fences> fences;
    // The ordinary values are all the same, so the scale's deviation is a stand-in.
    bool is_constant = true;
  };

  void Add(double value);

  Summary AsFeature() const;
  // A model that ignores a true target is wrong, so here outliers must be both rarer and further.
  Summary AsTarget() const;

  bool HasOutliers(const Fences& fences) const {
    return fences.Excludes(min_) || fences.Excludes(max_);
  }

 private:
  Summary Inside(Fences fences) const;

  Moments moments_;
  double min_ = HUGE_VAL;
  double max_ = -HUGE_VAL;
  // Zeros are counted apart, or they would crowd the rest out of the sample.
  uint64_t zeros_ = 0;
  uint64_t others_ = 0;
  // A uniform sample of the others.
  std::vector<double> sample_;
  Random random_{0};
};

}  // namespace kvtrain
