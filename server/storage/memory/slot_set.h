#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace kvtrain {

// A set of a slab's slots, as a bitmap.
class SlotSet {
 public:
  // Has at least the slots below `count`.
  static SlotSet Full(size_t count) {
    SlotSet set;
    set.words_.assign((count + 63) / 64, UINT64_MAX);
    return set;
  }

  bool Has(uint32_t slot) const {
    return slot / 64 < words_.size() && (words_[slot / 64] & BitOf(slot)) != 0;
  }

  // These two return whether the set has changed.
  bool Add(uint32_t slot) {
    if (slot / 64 >= words_.size()) words_.resize(slot / 64 + 1);
    const bool had = Has(slot);
    words_[slot / 64] |= BitOf(slot);
    return !had;
  }
  bool Remove(uint32_t slot) {
    if (!Has(slot)) return false;
    words_[slot / 64] &= ~BitOf(slot);
    return true;
  }

 private:
  static uint64_t BitOf(uint32_t slot) { return uint64_t{1} << (slot % 64); }

  std::vector<uint64_t> words_;
};

}  // namespace kvtrain
