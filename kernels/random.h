// Counter-based random numbers: each is a pure function of a seed and a position, so they are the
// same on every machine and in any order.
#pragma once

#include <cmath>
#include <cstdint>

#include "kernels/portable.h"

namespace kvtrain {

// A bijection that spreads every input bit over the output (the SplitMix64 finalizer).
KVTRAIN_PORTABLE uint64_t Scramble(uint64_t bits) {
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

constexpr uint64_t kRandomStep = 0x9e3779b97f4a7c15;

// Number `index` of the sequence that `key` names.
KVTRAIN_PORTABLE uint64_t RandomBits(uint64_t key, uint64_t index) {
  return Scramble(key + index * kRandomStep);
}

class Random {
 public:
  explicit Random(uint64_t seed) : state_(RandomBits(seed, 1)) {}

  // An independent generator for each `purpose`.
  Random Fork(uint64_t purpose) const { return Random(state_ ^ Scramble(purpose)); }

  // The nth call to Bits from here on gives RandomBits(key(), n).
  uint64_t key() const { return state_; }

  uint64_t Bits() { return Scramble(state_ += kRandomStep); }
  uint64_t Below(uint64_t bound) { return Bits() % bound; }

  // In [0, 1).
  double Unit() { return static_cast<double>(Bits() >> 11) * 0x1p-53; }
  // In [-limit, limit].
  float Uniform(double limit) { return static_cast<float>((2 * Unit() - 1) * limit); }

  float Normal(double deviation) {
    const double radius = std::sqrt(-2 * std::log(1 - Unit()));
    return static_cast<float>(deviation * radius * std::cos(2 * M_PI * Unit()));
  }

 private:
  uint64_t state_;
};

}  // namespace kvtrain
