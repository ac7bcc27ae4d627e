#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <optional>
#include <utility>

#include "kvstore/base/time.h"
#include "worker/metrics/figures.h"

namespace kvtrain {

// Merges the reports of a stream's segments into fewer. They are as frequent as publishes at first,
// and ever rarer later, so that the logs of a run of months stay small.
class StreamReports {
 public:
  explicit StreamReports(Duration publish_interval)
      : first_interval_(std::min<Duration>(publish_interval, std::chrono::seconds(1))) {}

  void Add(const EpochReport& segment, uint64_t examples) {
    if (examples == 0) return;
    last_ = segment;
    loss_sum_ += segment.train_loss * static_cast<double>(examples);
    examples_ += examples;
  }

  bool IsDue(Time now) const { return now >= next_; }

  // The last segment's report, with the mean training loss of all since the last call.
  std::optional<EpochReport> Take(Time now) {
    if (examples_ == 0) return std::nullopt;
    const int64_t beyond = std::max<int64_t>(0, ++reports_ - kFrequentReports);
    next_ = now + std::min(first_interval_ + beyond * kIntervalGrowth, kLongestInterval);
    last_.train_loss =
        std::exchange(loss_sum_, 0) / static_cast<double>(std::exchange(examples_, 0));
    return last_;
  }

  const std::optional<Evaluation>& running() const { return last_.valid; }

 private:
  static constexpr int64_t kFrequentReports = 1000;
  static constexpr Duration kIntervalGrowth = std::chrono::milliseconds(100);
  static constexpr Duration kLongestInterval = std::chrono::minutes(5);

  const Duration first_interval_;
  int64_t reports_ = 0;
  Time next_;
  EpochReport last_;
  double loss_sum_ = 0;
  uint64_t examples_ = 0;
};

}  // namespace kvtrain
