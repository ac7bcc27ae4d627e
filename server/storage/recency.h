#pragma once

#include <cstdint>
#include <deque>

namespace kvtrain {

// An LRU list of slots: their order by the step that last touched them.
class Recency {
 public:
  struct Entry {
    uint64_t id = 0;
    uint64_t step = 0;
    uint32_t older = kNone;
    uint32_t newer = kNone;
  };

  // Makes the slot the newest. One that was never touched must be the next in number.
  void Touch(uint32_t slot, uint64_t id, uint64_t step) {
    if (slot == entries_.size()) entries_.emplace_back();
    Remove(slot);
    entries_[slot] = {id, step, newest_, kNone};
    (newest_ == kNone ? oldest_ : entries_[newest_].newer) = slot;
    newest_ = slot;
  }

  void Remove(uint32_t slot) {
    Entry& entry = entries_[slot];
    if (entry.older == kNone && slot != oldest_) return;
    (entry.older == kNone ? oldest_ : entries_[entry.older].newer) = entry.newer;
    (entry.newer == kNone ? newest_ : entries_[entry.newer].older) = entry.older;
    entry = {};
  }

  uint64_t StepOf(uint32_t slot) const { return entries_[slot].step; }

  // Null if there is none.
  const Entry* oldest() const { return oldest_ == kNone ? nullptr : &entries_[oldest_]; }

 private:
  static constexpr uint32_t kNone = UINT32_MAX;

  // A deque, so that growth moves nothing.
  std::deque<Entry> entries_;
  uint32_t oldest_ = kNone;
  uint32_t newest_ = kNone;
};

}  // namespace kvtrain
