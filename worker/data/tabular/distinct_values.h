#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <vector>

#include "worker/data/tabular/lowest_hashes.h"

namespace kvtrain {

// Estimates the number of distinct ids within about 2%, by HyperLogLog, and keeps the lowest few.
class DistinctValues {
 public:
  // Each register has the longest run of zeros among the ids that fall to it.
  void Add(uint64_t id) {
    uint8_t& longest = registers_[id >> (64 - kRegisterBits)];
    longest = std::max(longest, static_cast<uint8_t>(std::countr_zero(id) + 1));
    sample_.Add(id);
  }

  nlohmann::json State() const;
  void Merge(const nlohmann::json& state);

  double Count() const;
  const std::vector<uint64_t>& sample() const { return sample_.hashes(); }

 private:
  static constexpr int kRegisterBits = 12;

  std::array<uint8_t, 1 << kRegisterBits> registers_{};
  LowestHashes<16> sample_;
};

}  // namespace kvtrain
