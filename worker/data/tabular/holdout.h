#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "kernels/random.h"

namespace kvtrain {

// How many examples to validate on when the user names none: a tenth, within limits. Returns 0 if
// there are too few to spare any.
inline uint64_t HeldOutCount(uint64_t examples) {
  constexpr uint64_t kLeast = 40;
  constexpr uint64_t kMost = 20'000;
  return examples < 5 * kLeast ? 0 : std::clamp(examples / 10, kLeast, kMost);
}

// The training or the validation side of a split of records by their numbers, which needs no memory
// for each record. Of every 1 / fraction consecutive records, a random one is held out.
class Holdout {
 public:
  // All records.
  Holdout() = default;
  Holdout(double fraction, uint64_t seed, bool held_side)
      : fraction_(fraction), random_(seed), held_side_(held_side) {}

  bool Has(uint64_t record) const {
    return fraction_ == 0 || (HeldIn(FirstRunFrom(record)) == record) == held_side_;
  }

  // How many of the first `records` records are on this side.
  uint64_t Before(uint64_t records) const {
    const uint64_t held = fraction_ == 0 ? 0 : FirstRunFrom(records);
    return held_side_ ? held : records - held;
  }

 private:
  uint64_t RunStart(uint64_t run) const {
    return static_cast<uint64_t>(std::round(static_cast<double>(run) / fraction_));
  }

  uint64_t HeldIn(uint64_t run) const {
    return RunStart(run) + random_.Fork(run).Below(RunStart(run + 1) - RunStart(run));
  }

  // The first run whose held record is not before this one.
  uint64_t FirstRunFrom(uint64_t records) const {
    const auto about = static_cast<uint64_t>(static_cast<double>(records) * fraction_);
    uint64_t run = about < 2 ? 0 : about - 2;
    while (HeldIn(run) < records) ++run;
    return run;
  }

  double fraction_ = 0;
  Random random_{0};
  bool held_side_ = false;
};

}  // namespace kvtrain
