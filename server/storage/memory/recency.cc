#include "server/storage/memory/recency.h"

#include <vector>

namespace kvtrain {

void Recency::Touch(uint32_t slot, uint64_t id, uint64_t step) {
  if (slot >= entries_.size()) entries_.resize(slot + size_t{1});
  Remove(slot);
  entries_[slot] = {id, step};
  if (newest_ != kNone && entries_[slot].age() < entries_[newest_].age()) {
    unsorted_from_ = std::min(unsorted_from_, step);
  }
  Append(slot);
}

void Recency::Append(uint32_t slot) {
  entries_[slot].older = newest_;
  entries_[slot].newer = kNone;
  (newest_ == kNone ? oldest_ : entries_[newest_].newer) = slot;
  newest_ = slot;
}

void Recency::Remove(uint32_t slot) {
  if (slot >= entries_.size()) return;
  Entry& entry = entries_[slot];
  if (entry.older == kNone && slot != oldest_) return;
  (entry.older == kNone ? oldest_ : entries_[entry.older].newer) = entry.newer;
  (entry.newer == kNone ? newest_ : entries_[entry.newer].older) = entry.older;
  entry = {};
}

void Recency::Sort() {
  std::vector<std::pair<Age, uint32_t>> unsorted;
  for (; newest_ != kNone && entries_[newest_].step >= unsorted_from_;
       newest_ = entries_[newest_].older) {
    unsorted.emplace_back(entries_[newest_].age(), newest_);
  }
  std::sort(unsorted.begin(), unsorted.end());
  for (const auto& [age, slot] : unsorted) Append(slot);
  unsorted_from_ = UINT64_MAX;
}

std::optional<Age> Recency::Oldest() {
  if (oldest_ == kNone) return std::nullopt;
  if (entries_[oldest_].step >= unsorted_from_) Sort();
  return entries_[oldest_].age();
}

}  // namespace kvtrain
