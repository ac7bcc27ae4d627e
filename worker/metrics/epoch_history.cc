#include "worker/metrics/epoch_history.h"

#include <algorithm>
#include <cmath>

namespace kvtrain {
namespace {

constexpr double kMinRelativeGain = 1e-3;
// Where classes can be told apart without error, the log loss falls by some fraction for ever.
constexpr double kMinLogLossGain = 1e-4;

// Whether `result` has a finite figure that is better than `other`'s by more than `margin`.
bool Beats(const Monitor& monitor, const EpochResult& result, const EpochResult& other,
           double margin) {
  if (!result.valid || !std::isfinite(monitor.ValueIn(*result.valid))) return false;
  if (!other.valid) return true;
  const double own = monitor.ValueIn(*result.valid);
  const double theirs = monitor.ValueIn(*other.valid);
  return monitor.higher_is_better ? own > theirs + margin : own < theirs - margin;
}

double MinGainOver(const Monitor& monitor, const EpochResult& result) {
  if (!result.valid) return 0;
  const bool is_log_loss = monitor.metric == "loss" && result.valid->metrics.contains("accuracy");
  return std::max(kMinRelativeGain * std::abs(monitor.ValueIn(*result.valid)),
                  is_log_loss ? kMinLogLossGain : 0);
}

}  // namespace

RunLength RunLength::Choose(std::optional<uint64_t> asked, bool validates, uint64_t default_epochs,
                            bool scheduled, uint64_t patience) {
  if (asked || !validates) return {asked.value_or(default_epochs)};
  return {scheduled ? default_epochs : kMaxOpenEpochs, patience};
}

double Monitor::ValueIn(const Evaluation& valid) const {
  if (metric == "loss") return valid.loss;
  const auto found = valid.metrics.find(metric);
  return found == valid.metrics.end() ? NAN : found->second;
}

void EpochHistory::Add(const EpochResult& result) {
  last = result;
  if (Beats(monitor, result, last_gain, MinGainOver(monitor, last_gain))) last_gain = result;
}

bool EpochHistory::LastBeatsBest() const { return Beats(monitor, last, best, /*margin=*/0); }

bool EpochHistory::BestIsEarlier() const {
  return best.epoch != 0 && best.epoch != last.epoch && !LastBeatsBest();
}

bool EpochHistory::ShouldStopEarly(const RunLength& length) const {
  return length.patience > 0 && last.valid && last.epoch >= last_gain.epoch + length.patience &&
         last.step >= last_gain.step + length.patience_steps;
}

}  // namespace kvtrain
