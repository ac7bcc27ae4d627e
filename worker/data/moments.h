#pragma once

#include <cmath>

namespace kvtrain {

// A quantity's mean and standard deviation, by which it is standardised.
struct Scale {
  double Standardise(double value) const { return (value - mean) / deviation; }
  double Restore(double standard) const { return mean + deviation * standard; }

  double mean = 0;
  double deviation = 1;
};

// Welford's running mean and variance, which a large mean does not spoil.
class Moments {
 public:
  void Add(double value, double weight = 1) {
    const double before = value - mean_;
    count_ += weight;
    mean_ += before * (weight / count_);  // in this order the first mean is exact
    squares_ += weight * before * (value - mean_);
  }

  Scale scale() const { return {mean_, squares_ > 0 ? std::sqrt(squares_ / count_) : 1}; }

 private:
  double count_ = 0;
  double mean_ = 0;
  double squares_ = 0;
};

}  // namespace kvtrain
