#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>
#include <optional>
#include <utility>

namespace kvtrain {

// The step that last touched a row, and its id. Rows are dropped in this order, which a checkpoint
// or a replica can rebuild from the rows alone.
using Age = std::pair<uint64_t, uint64_t>;

// An LRU list of slots, by Age. Slots may be touched in any order, and are sorted when it matters.
class Recency {
 public:
  struct Entry {
    Age age() const { return {step, id}; }

    uint64_t id = 0;
    uint64_t step = 0;
    uint32_t older = kNone;
    uint32_t newer = kNone;
  };

  void Touch(uint32_t slot, uint64_t id, uint64_t step);
  // Does nothing to a slot that is not listed.
  void Remove(uint32_t slot);

  // Takes time for the entries of the steps that were touched out of order, and those after them.
  void Sort();
  // Sorts once for each step. That keeps a later Sort short, and many writes in one step cheap.
  void SortOnceIn(uint64_t step) {
    if (std::exchange(last_sorted_step_, step) != step) Sort();
  }

  uint64_t StepOf(uint32_t slot) const { return entries_[slot].step; }

  // No entry's step is lower. It is UINT64_MAX if there is none.
  uint64_t EarliestStep() const {
    return oldest_ == kNone ? UINT64_MAX : std::min(entries_[oldest_].step, unsorted_from_);
  }
  std::optional<Age> Oldest();

 private:
  static constexpr uint32_t kNone = UINT32_MAX;

  void Append(uint32_t slot);

  // A deque, so that growth moves nothing.
  std::deque<Entry> entries_;
  uint32_t oldest_ = kNone;
  uint32_t newest_ = kNone;
  // The entries of earlier steps come first, and are sorted.
  uint64_t unsorted_from_ = UINT64_MAX;
  uint64_t last_sorted_step_ = 0;
};

}  // namespace kvtrain
