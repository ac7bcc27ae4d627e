#include "worker/data/number_profile.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <utility>

namespace kvtrain {
namespace {

constexpr size_t kSampleSize = 1024;
// At each end, one value in this many is trimmed before the range is measured.
constexpr size_t kTailOneIn = 50;
// How far the outlier bounds lie from the trimmed range, in lengths of that range.
constexpr double kFeatureReach = 8;
constexpr double kTargetReach = 50;
// Without its tails, a normal distribution's range is this many times that of its middle half.
constexpr double kNormalTailRatio = 3;
// Beyond this ratio the tails count as outliers, and not as part of the distribution.
constexpr double kMaxTailRatio = 200;
// With fewer distinct values than this, none is trimmed.
constexpr size_t kMinVaried = 5;

struct Interval {
  // A single value has no spread, so its magnitude is used.
  double length() const { return high > low ? high - low : std::abs(low); }
  Interval Widened(double lengths) const {
    return {low - lengths * length(), high + lengths * length()};
  }

  double low;
  double high;
};

Interval Trimmed(const std::vector<double>& sorted, size_t at_each_end) {
  return {sorted[at_each_end], sorted[sorted.size() - 1 - at_each_end]};
}

// With at least `min_size` values, at least one is trimmed from each end.
Interval WithoutTails(const std::vector<double>& sorted, size_t min_size) {
  return Trimmed(sorted,
                 sorted.size() < min_size ? 0 : std::max<size_t>(1, sorted.size() / kTailOneIn));
}

// The sorted sample, and its distinct values, among which a sentinel such as -999 counts only once.
struct SortedSample {
  explicit SortedSample(std::vector<double> sample) : all(std::move(sample)) {
    std::sort(all.begin(), all.end());
    std::unique_copy(all.begin(), all.end(), std::back_inserter(distinct));
  }

  Interval Common() const { return WithoutTails(all, 20); }
  Interval Varied() const { return WithoutTails(distinct, kMinVaried); }
  Interval MiddleHalf() const { return Trimmed(distinct, distinct.size() / 4); }

  // A feature's values outside this interval are outliers.
  Interval Plausible() const {
    // With few different values, only rarity shows an outlier.
    if (distinct.size() < kMinVaried) return Common().Widened(kFeatureReach);
    const double tail_ratio = Varied().length() / MiddleHalf().length();
    if (tail_ratio > kMaxTailRatio) return MiddleHalf().Widened(kMaxTailRatio);
    // A heavy tail goes on far beyond the sample.
    const double heaviness = std::max(1.0, tail_ratio / kNormalTailRatio);
    return Varied().Widened(kFeatureReach * heaviness * heaviness);
  }

  std::vector<double> all;
  std::vector<double> distinct;
};

}  // namespace

void NumberProfile::Add(double value) {
  moments_.Add(value);
  min_ = std::min(min_, value);
  max_ = std::max(max_, value);
  if (value == 0) {
    ++zeros_;
  } else if (++others_ <= kSampleSize) {
    sample_.push_back(value);
  } else if (const uint64_t slot = random_.Below(others_); slot < kSampleSize) {
    sample_[slot] = value;
  }
}

NumberProfile::Summary NumberProfile::AsFeature() const {
  if (sample_.empty()) return {};
  const SortedSample sample(sample_);
  const Interval plausible = sample.Plausible();
  const OutlierBounds bounds{plausible.low, plausible.high, 0, 0};
  Summary summary = Inside(bounds);

  // Where one value is nearly all, the deviation is too small a unit for the others.
  constexpr double kMaxQuartileDeviations = 4;
  const auto [low, high] = sample.MiddleHalf();
  for (const double quartile : {low, high}) {
    if (summary.is_constant || bounds.Excludes(quartile)) continue;
    summary.scale.deviation = std::max(
        summary.scale.deviation, std::abs(quartile - summary.scale.mean) / kMaxQuartileDeviations);
  }
  return summary;
}

NumberProfile::Summary NumberProfile::AsTarget() const {
  if (sample_.empty()) return {};
  Interval common = SortedSample(sample_).Common();
  if (zeros_ * kTailOneIn > others_)
    common = {std::min(common.low, 0.0), std::max(common.high, 0.0)};
  const auto [low, high] = common.Widened(kTargetReach);
  return Inside({low, high, 0, 0});
}

// Some of the sample must be inside the bounds.
NumberProfile::Summary NumberProfile::Inside(OutlierBounds bounds) const {
  Moments ordinary;
  bounds.min_ordinary = HUGE_VAL;
  bounds.max_ordinary = -HUGE_VAL;
  const auto add = [&](double value, double weight) {
    if (bounds.Excludes(value)) return;
    if (weight > 0) ordinary.Add(value, weight);
    bounds.min_ordinary = std::min(bounds.min_ordinary, value);
    bounds.max_ordinary = std::max(bounds.max_ordinary, value);
  };
  for (const double value : sample_)
    add(value, static_cast<double>(others_) / static_cast<double>(sample_.size()));
  if (zeros_ > 0) add(0, static_cast<double>(zeros_));
  add(min_, 0);
  add(max_, 0);
  return {(HasOutliers(bounds) ? ordinary : moments_).scale(), bounds,
          bounds.min_ordinary == bounds.max_ordinary};
}

}  // namespace kvtrain
