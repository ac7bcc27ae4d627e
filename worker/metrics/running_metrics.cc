#include "worker/metrics/running_metrics.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "worker/metrics/auc_accumulator.h"

namespace kvtrain {
namespace {

constexpr size_t kRunningBins = 4096;
constexpr double kMaxRunningLogit = 12;

}  // namespace

RunningMetrics::RunningMetrics(size_t classes)
    : classes_(classes),
      counts_(2 + (classes == 2 ? 2 * kRunningBins : 0)),
      running_counts_(counts_.size()) {}

void RunningMetrics::Add(std::span<const float> logits, int32_t label) {
  if (classes_ == 0) return;
  const ptrdiff_t guess =
      classes_ == 2 ? (logits[0] > 0 ? 1 : 0) : std::ranges::max_element(logits) - logits.begin();
  ++counts_[guess == label ? 1 : 0];
  if (classes_ != 2) return;
  const double bin = (logits[0] + kMaxRunningLogit) / (2 * kMaxRunningLogit) * kRunningBins;
  ++counts_[2 + 2 * static_cast<size_t>(std::fmin(std::fmax(bin, 0), kRunningBins - 1)) + label];
}

std::optional<Evaluation> RunningMetrics::EndSegment(uint64_t examples, double loss) {
  constexpr double kNegligible = 1e-12;
  const double kept = std::exp(-static_cast<double>(examples) / kHorizon);
  examples_ = kept * examples_ + static_cast<double>(examples);
  loss_ = kept * loss_ + loss;
  for (size_t i = 0; i < counts_.size(); ++i) {
    const double earlier = kept * running_counts_[i];
    running_counts_[i] = (earlier < kNegligible ? 0 : earlier) + std::exchange(counts_[i], 0.0F);
  }
  if (examples_ == 0) return std::nullopt;

  Evaluation figures{static_cast<uint64_t>(std::llround(examples_)), loss_ / examples_};
  if (classes_ == 0) figures.metrics["rmse"] = std::sqrt(figures.loss);
  if (const double guesses = running_counts_[0] + running_counts_[1]; guesses > 0)
    figures.metrics["accuracy"] = running_counts_[1] / guesses;
  if (const std::optional<double> auc = AucOfBins(std::span(running_counts_).subspan(2)))
    figures.metrics["auc"] = *auc;
  return figures;
}

}  // namespace kvtrain
