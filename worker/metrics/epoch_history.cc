#include "worker/metrics/epoch_history.h"

#include <algorithm>
#include <cmath>

namespace kvtrain::roll {
namespace {

constexpr double kMinRelativeGain = 1e-3;
// Where classes can be told apart without error, the log loss falls by some share for ever.
constexpr double kMinLogLossGain = 1e-4;
// A small file's epochs have so few steps that several may pass before it learns anything.
constexpr uint64_t kMinStalledSteps = 100;

// Whether `result` has a validation loss, and that is more than `margin` below any of `other`.
bool Beats(const EpochResult& result, const EpochResult& other, double margin) {
  if (!result.valid || !std::isfinite(result.valid->loss)) return false;
  return !other.valid || result.valid->loss < other.valid->loss - margin;
}

double MinGainOver(const EpochResult& result) {
  if (!result.valid) return 0;
  return std::max(kMinRelativeGain * std::abs(result.valid->loss),
                  result.valid->accuracy ? kMinLogLossGain : 0);
}

}  // namespace

RunLength RunLength::Choose(std::optional<uint64_t> asked, bool validates, uint64_t usual_epochs,
                            bool scheduled, uint64_t patience) {
  if (asked || !validates) return {asked.value_or(usual_epochs)};
  return {scheduled ? usual_epochs : kMaxOpenEpochs, patience};
}

void EpochHistory::Add(const EpochResult& result) {
  last = result;
  if (Beats(result, last_gain, MinGainOver(last_gain))) last_gain = result;
}

bool EpochHistory::LastBeatsBest() const { return Beats(last, best, /*margin=*/0); }

bool EpochHistory::BestIsEarlier() const {
  return best.epoch != 0 && best.epoch != last.epoch && !LastBeatsBest();
}

bool EpochHistory::HasStalled(uint64_t patience) const {
  return patience > 0 && last.valid && last.epoch >= last_gain.epoch + patience &&
         last.step >= last_gain.step + kMinStalledSteps;
}

}  // namespace kvtrain::roll
