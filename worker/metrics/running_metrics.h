#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "worker/metrics/figures.h"

namespace kvtrain {

// A model's figures on a stream's latest examples, each scored before it was learned from. An
// example's weight falls by a factor of e with every kHorizon that follow its segment.
class RunningMetrics {
 public:
  static constexpr double kHorizon = 10'000;

  // `classes` is 0 for regression.
  explicit RunningMetrics(size_t classes);

  // Counts one of this worker's examples in the present segment.
  void Add(std::span<const float> logits, int32_t label);
  // Before EndSegment, the caller replaces these by their sums over all workers.
  std::span<float> counts() { return counts_; }
  // `loss` is the sum over the segment's `examples`. Returns nothing while there have been none.
  std::optional<Evaluation> EndSegment(uint64_t examples, double loss);

 private:
  const size_t classes_;
  // Pairs: the wrong and the right guesses, and then for two classes the negatives and the
  // positives of each bin of logits.
  std::vector<float> counts_;
  std::vector<double> running_counts_;
  double examples_ = 0;
  double loss_ = 0;
};

}  // namespace kvtrain
