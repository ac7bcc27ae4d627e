#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "kernels/random.h"

namespace kvtrain {

// Numbers the distinct ids of a batch in the order of their first appearance. Unlike a general
// hash map it keeps its memory from batch to batch.
class IdMerger {
 public:
  // The numbers are 32 bits wide.
  static constexpr size_t kMaxIds = size_t{1} << 31;

  // Starts a batch of at most `count` ids.
  void Reset(size_t count);

  void Prefetch(uint64_t id) const { __builtin_prefetch(&slots_[HomeOf(id)]); }

  uint32_t Add(uint64_t id) {
    const size_t mask = slots_.size() - 1;
    for (size_t i = HomeOf(id);; i = (i + 1) & mask) {
      if (slots_[i] == kEmpty) {
        slots_[i] = static_cast<uint32_t>(distinct_.size());
        distinct_.push_back(id);
      }
      if (distinct_[slots_[i]] == id) return slots_[i];
    }
  }

  const std::vector<uint64_t>& distinct() const { return distinct_; }

 private:
  static constexpr uint32_t kEmpty = ~uint32_t{0};

  size_t HomeOf(uint64_t id) const { return Scramble(~id) & (slots_.size() - 1); }

  std::vector<uint32_t> slots_;
  std::vector<uint64_t> distinct_;
};

}  // namespace kvtrain
