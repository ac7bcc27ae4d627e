#include "server/storage/memory/memory_rows.h"

#include <algorithm>
#include <utility>

namespace kvtrain {

MemoryRows::MemoryRows(size_t row_bytes, RowLimits limits, const MemoryBudget& budget)
    : limits_(limits),
      budget_(budget),
      shared_(std::make_shared<SharedSlab>(row_bytes, limits.any())) {}

uint64_t MemoryRows::BytesWith(size_t more, size_t row_bytes) const {
  const size_t upkeep = RowIndex::kEntryBytes + (limits_.any() ? sizeof(Recency::Entry) : 0);
  return std::max<uint64_t>(shared_->slab.slots(), size() + more) * (row_bytes + upkeep);
}

std::unique_lock<std::mutex> MemoryRows::LockForChange() {
  std::unique_lock lock(shared_->mutex);
  if (std::ranges::any_of(shared_->images, &SlabImage::is_charged)) {
    lock.unlock();
    budget_.AwaitRoomForImages();
    lock.lock();
  }
  return lock;
}

void MemoryRows::ChargeImages() {
  for (SlabImage* image : shared_->images) image->ChargePreserved();
}

void MemoryRows::Change(Ids ids, std::span<uint32_t> slots, uint64_t step) {
  if (ids.empty()) return;
  const std::unique_lock lock = LockForChange();
  const std::span<SlabImage* const> images = shared_->images;
  const bool has_recency = limits_.any();
  for (size_t i = 0; i < ids.size(); ++i) {
    if (slots[i] == RowIndex::kAbsent) {
      slots[i] = slab().Add(ids[i]);
      for (SlabImage* image : images) image->Exclude(slots[i]);
      if (changes_) changes_->added.Add(slots[i]);
    } else {
      for (SlabImage* image : images) image->Preserve(slots[i], ids[i]);
    }
    if (changes_) changes_->count += changes_->changed.Add(slots[i]) ? 1 : 0;
    if (has_recency) shared_->recency.Touch(slots[i], ids[i], step);
  }
  shared_->recency.SortOnceIn(step);
  ChargeImages();
}

void MemoryRows::RemoveRow(uint64_t id) {
  const uint32_t slot = slab().Find(id);
  if (slot == RowIndex::kAbsent) return;
  for (SlabImage* image : shared_->images) image->Preserve(slot, id);
  if (changes_) {
    changes_->count -= changes_->changed.Remove(slot) ? 1 : 0;
    if (!changes_->added.Remove(slot)) changes_->dropped.push_back(static_cast<int64_t>(id));
  }
  shared_->recency.Remove(slot);
  slab().Remove(id);
}

void MemoryRows::Remove(Ids ids) {
  if (ids.empty()) return;
  const std::unique_lock lock = LockForChange();
  for (const uint64_t id : ids) RemoveRow(id);
  ChargeImages();
}

void MemoryRows::Trim(uint64_t step) {
  Recency& recency = shared_->recency;
  if (!limits_.Drops(size(), step, recency.EarliestStep())) return;
  const std::unique_lock lock = LockForChange();
  while (const std::optional<Age> oldest = recency.Oldest()) {
    if (!limits_.Drops(size(), step, oldest->first)) break;
    RemoveRow(oldest->second);
  }
  ChargeImages();
}

void MemoryRows::Reshape(size_t kept_bytes, size_t row_bytes) {
  std::unique_lock lock = LockForChange();
  for (SlabImage* image : shared_->images) {
    slab().index().ForEach([&](uint64_t id, uint32_t slot) { image->Preserve(slot, id); });
  }
  ChargeImages();
  slab().Reshape(kept_bytes, row_bytes);
  changes_.reset();
}

void MemoryRows::Clear(size_t row_bytes) {
  shared_ = std::make_shared<SharedSlab>(row_bytes, limits_.any());
  changes_.reset();
  window_ = {};
}

bool MemoryRows::Insert(uint64_t id, uint64_t touched, const std::byte* row) {
  if (slab().Find(id) != RowIndex::kAbsent) return false;
  const uint32_t slot = slab().Add(id);
  std::copy_n(row, slab().row_bytes(), slab().At(slot));
  if (limits_.any()) shared_->recency.Touch(slot, id, touched);
  return true;
}

void MemoryRows::ForEach(Visit visit) {
  slab().index().ForEach([&](uint64_t id, uint32_t slot) { visit(id, slab().At(slot)); });
}

void MemoryRows::MoveWindow(std::optional<int64_t> after, size_t count) {
  constexpr size_t kMostPasses = 8;
  count = std::max(count, size() / kMostPasses);
  window_after_ = after;
  window_ = std::vector<int64_t>();
  int64_t last = INT64_MAX;
  slab().index().ForEach([&](uint64_t each, uint32_t /*slot*/) {
    const auto id = static_cast<int64_t>(each);
    if (id <= after || id > last) return;
    window_.push_back(id);
    if (window_.size() < 2 * count) return;
    const auto end = window_.begin() + static_cast<ptrdiff_t>(count);
    std::nth_element(window_.begin(), end - 1, window_.end());
    window_.erase(end, window_.end());
    last = window_.back();
  });
  std::ranges::sort(window_);
}

// Every scan begins with a new window, so none misses a row that was there when it began.
void MemoryRows::Scan(std::optional<int64_t> after, size_t limit, Visit visit) {
  for (size_t visited = 0; visited == 0; after = window_.back()) {
    if (!after || after < window_after_ || window_.empty() || after >= window_.back()) {
      MoveWindow(after, limit);
    }
    if (window_.empty()) return;
    auto next = std::ranges::partition_point(window_, [&](int64_t id) { return id <= after; });
    for (; next != window_.end() && visited < limit; ++next) {
      const uint32_t slot = slab().Find(*next);
      if (slot == RowIndex::kAbsent) continue;
      visit(*next, slab().At(slot));
      ++visited;
    }
  }
}

std::optional<uint64_t> MemoryRows::CountChanges() const {
  return changes_ ? std::optional(changes_->count) : std::nullopt;
}

std::unique_ptr<RowSource> MemoryRows::Cut(Cutting purpose) {
  const bool of_checkpoint = purpose != Cutting::kReplica;
  std::optional<Changes> changes =
      of_checkpoint ? std::exchange(changes_, Changes()) : std::nullopt;
  if (purpose != Cutting::kDeltaCheckpoint || !changes) {
    changes = Changes{SlotSet::Full(slab().slots()), size()};
  }
  return std::make_unique<SlabImage>(shared_, std::move(changes->changed), changes->count,
                                     std::move(changes->dropped),
                                     of_checkpoint ? budget_.NewImageCharge() : nullptr);
}

}  // namespace kvtrain
