#include "worker/data/number_profile.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <nlohmann/json.hpp>
#include <numeric>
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
  ++(value == 0 ? zeros_ : nonzeros_);
  if (value != 0) others_.Add(value);
}

nlohmann::json NumberProfile::State() const { return {zeros_, nonzeros_, others_.State()}; }

void NumberProfile::Merge(const nlohmann::json& state) {
  zeros_ += state.at(0).get<uint64_t>();
  nonzeros_ += state.at(1).get<uint64_t>();
  others_.Merge(state.at(2));
}

std::vector<Histogram::Bucket> NumberProfile::BucketsWithZeros() const {
  std::vector<Histogram::Bucket> buckets = others_.Buckets();
  const auto positive = std::ranges::find_if(buckets, [](auto& bucket) { return bucket.min > 0; });
  if (zeros_ > 0) buckets.insert(positive, {0, 0, zeros_});
  return buckets;
}

std::vector<double> NumberProfile::Sample() const {
  const size_t size = std::min(nonzeros_, kSampleSize);
  const double margin = 0.5 / static_cast<double>(size);
  return ValuesAtRanks(others_.Buckets(), size, margin, 1 - margin);
}

double NumberProfile::Mean() const {
  Moments moments;
  for (const auto& bucket : BucketsWithZeros())
    moments.Add(bucket.middle(), static_cast<double>(bucket.count));
  return moments.scale().mean;
}

std::vector<double> NumberProfile::Quantiles() const {
  constexpr size_t kBucketsPerStep = 16;
  if (zeros_ + nonzeros_ == 0) return {};
  return ValuesAtRanks(BucketsWithZeros(), buckets_ / kBucketsPerStep + 1, 0, 1);
}

bool NumberProfile::HasOutliers(const OutlierBounds& bounds) const {
  const std::vector<Histogram::Bucket> buckets = BucketsWithZeros();
  return !buckets.empty() &&
         (bounds.Excludes(buckets.front().min) || bounds.Excludes(buckets.back().max));
}

NumberProfile::Summary NumberProfile::AsFeature() const {
  if (nonzeros_ == 0) return {};
  const SortedSample sample(Sample());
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
  if (nonzeros_ == 0) return {};
  Interval common = SortedSample(Sample()).Common();
  if (zeros_ * kTailOneIn > nonzeros_)
    common = {std::min(common.low, 0.0), std::max(common.high, 0.0)};
  const auto [low, high] = common.Widened(kTargetReach);
  return Inside({low, high, 0, 0});
}

// Some of the values must be inside the bounds.
NumberProfile::Summary NumberProfile::Inside(OutlierBounds bounds) const {
  Moments ordinary;
  bounds.min_ordinary = HUGE_VAL;
  bounds.max_ordinary = -HUGE_VAL;
  for (const auto& [min, max, count] : BucketsWithZeros()) {
    if (max < bounds.low || min > bounds.high) continue;
    const Interval inside{std::max(min, bounds.low), std::min(max, bounds.high)};
    ordinary.Add(std::midpoint(inside.low, inside.high), static_cast<double>(count));
    bounds.min_ordinary = std::min(bounds.min_ordinary, inside.low);
    bounds.max_ordinary = std::max(bounds.max_ordinary, inside.high);
  }
  return {ordinary.scale(), bounds, bounds.min_ordinary == bounds.max_ordinary};
}

}  // namespace kvtrain
