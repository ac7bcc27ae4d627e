#include "server/storage/disk/disk_rows.h"

#include <algorithm>
#include <utility>

#include "kernels/cpu/rows.h"
#include "server/storage/disk/disk_image.h"

namespace kvtrain {

DiskRows::DiskRows(std::shared_ptr<Disk> disk, size_t row_bytes, RowLimits limits)
    : disk_(std::move(disk)),
      limits_(limits),
      share_(disk_->pool()),
      batch_(*disk_),
      cache_(row_bytes) {
  Clear(row_bytes);
}

void DiskRows::StartReads(std::span<const std::byte> ids, const std::function<void()>& on_done,
                          bool are_used) {
  const size_t count = ids.size() / sizeof(uint64_t);
  const bool all_cached = slab().size() == size_;
  if (all_cached && !are_used) return;
  std::vector<int64_t> missing;
  for (size_t i = 0; i < count; ++i) {
    if (i + cpu::kRowsAhead < count) {
      slab().PrefetchFind(LoadAt<uint64_t>(ids.data(), i + cpu::kRowsAhead));
    }
    const auto id = LoadAt<uint64_t>(ids.data(), i);
    if (const uint32_t slot = slab().Find(id); slot != RowIndex::kAbsent) {
      if (are_used) cache_.NoteUse(slot);
    } else if (!all_cached && !absent_.contains(id)) {
      missing.push_back(static_cast<int64_t>(id));
    }
  }
  if (missing.empty()) return;
  std::ranges::sort(missing);
  missing.erase(std::unique(missing.begin(), missing.end()), missing.end());
  batch_.Commit();
  reads_.emplace_back(*disk_, stored_, nullptr, std::move(missing), on_done);
}

void DiskRows::FinishReads() {
  for (; !reads_.empty(); reads_.pop_front()) {
    const RowBatch batch = reads_.front().Take();
    for (size_t i = 0; i < batch.size(); ++i) {
      if (!reads_.front().found(i)) {
        absent_.insert(batch.ids[i]);
      } else if (slab().Find(batch.ids[i]) == RowIndex::kAbsent) {
        const uint32_t slot = cache_.Add(batch.ids[i]);
        cache_.LineOf(slot).touched = batch.touched[i];
        cache_.LineOf(slot).on_disk = true;
        cache_.NoteUse(slot);
        std::copy_n(batch.row(i), batch.row_bytes, slab().At(slot));
      }
    }
  }
}

void DiskRows::StartFetch(std::span<const std::byte> ids, const std::function<void()>& on_done) {
  // A backup starts reads for pulls that it never answers.
  constexpr size_t kMostReads = 64;
  if (reads_.size() >= kMostReads) {
    FinishReads();
    ShrinkCache();
  }
  StartReads(ids, on_done, /*are_used=*/false);
}

bool DiskRows::IsFetching() const { return !std::ranges::all_of(reads_, &RowReads::done); }

void DiskRows::Fetch(std::span<const std::byte> ids) {
  latest_fetch_ = ids.size() / sizeof(uint64_t);
  FinishReads();
  StartReads(ids, nullptr, /*are_used=*/true);
  FinishReads();
}

void DiskRows::Change(Ids ids, std::span<uint32_t> slots, uint64_t step) {
  for (size_t i = 0; i < ids.size(); ++i) {
    const bool is_new = slots[i] == RowIndex::kAbsent;
    if (is_new) {
      slots[i] = cache_.Add(ids[i]);
      cache_.NoteUse(slots[i]);
      absent_.erase(ids[i]);
      ++size_;
    }
    RowCache::Line& line = cache_.LineOf(slots[i]);
    if (stored_ages_) {
      if (!is_new && !line.dirty) stored_ages_->Remove({line.touched, line.id});
      dirty_ages_.Touch(slots[i], line.id, step);
    }
    line.touched = step;
    dirty_ += std::exchange(line.dirty, true) ? 0 : 1;
  }
  dirty_ages_.SortOnceIn(step);
}

void DiskRows::Log(uint64_t id, std::string_view change) {
  // Past this many, a job that has stopped saving would fill the disk with ids.
  constexpr uint64_t kLeastLimit = 1 << 16;
  if (!log_) return;
  batch_.Put(*log_, KeyOfId(id), change);
  if (++logged_ <= std::max<uint64_t>(kLeastLimit, 4 * size_)) return;
  batch_.Commit();
  log_.reset();
}

void DiskRows::RemoveCached(uint32_t slot) {
  const RowCache::Line line = cache_.LineOf(slot);
  cache_.Remove(slot);
  if (!line.dirty) return RemoveStored(line.id, line.touched);
  --dirty_;
  --size_;
  dirty_ages_.Remove(slot);
  if (!line.on_disk) return;
  batch_.Delete(*stored_.range, KeyOfId(line.id));
  Log(line.id, kRowDropped);
}

void DiskRows::RemoveStored(uint64_t id, uint64_t touched) {
  --size_;
  if (stored_ages_) stored_ages_->Remove({touched, id});
  batch_.Delete(*stored_.range, KeyOfId(id));
  Log(id, kRowDropped);
}

void DiskRows::Remove(Ids ids) {
  for (const uint64_t id : ids) {
    if (const uint32_t slot = slab().Find(id); slot != RowIndex::kAbsent) RemoveCached(slot);
  }
}

void DiskRows::Purge(int64_t first, int64_t last) {
  batch_.Commit();
  disk_->Purge(*stored_.range, KeyOfId(first), KeyOfId(last));
}

void DiskRows::DropBeyondLimits(uint64_t step) {
  for (;;) {
    std::optional<Age> oldest = stored_ages_->Oldest();
    const uint64_t earliest = oldest ? oldest->first : UINT64_MAX;
    if (!limits_.Drops(size_, step, std::min(earliest, dirty_ages_.EarliestStep()))) return;
    if (const auto dirty = dirty_ages_.Oldest(); dirty && (!oldest || dirty < oldest))
      oldest = dirty;
    if (!oldest || !limits_.Drops(size_, step, oldest->first)) return;
    const auto [touched, id] = *oldest;
    const uint32_t slot = slab().Find(id);
    slot == RowIndex::kAbsent ? RemoveStored(id, touched) : RemoveCached(slot);
  }
}

void DiskRows::Trim(uint64_t step) {
  constexpr size_t kFetchesRemembered = 8;
  FinishReads();
  if (stored_ages_) DropBeyondLimits(step);
  ShrinkCache();
  if (absent_.size() > kFetchesRemembered * latest_fetch_) absent_ = {};
  batch_.Commit();
}

void DiskRows::ShrinkCache() {
  constexpr size_t kUsesPerAsk = 16;
  // So many rows are kept beyond the share, so that those of a pull are still there for its push.
  constexpr size_t kSpareBytes = 8 << 10;
  if (slab().size() <= capacity_ && ++uses_since_asked_ < kUsesPerAsk) return;
  const size_t line_bytes =
      stored_.row_bytes + RowCache::kUpkeepBytes + (stored_ages_ ? sizeof(Recency::Entry) : 0);
  const size_t spare = kSpareBytes / line_bytes;
  uses_since_asked_ = 0;
  capacity_ = share_.Ask((size_ + size_ / 8) * line_bytes) / line_bytes + spare;

  if (slab().size() > capacity_) {
    // Somewhat more than it must, since sorted batches are cheaper to write.
    std::vector<uint32_t> victims =
        cache_.ChooseVictims(slab().size() - capacity_ + capacity_ / 64);
    WriteBack(victims);
    for (const uint32_t slot : victims) cache_.Remove(slot);
  }
  if (slab().slots() > capacity_ + capacity_ / 4 + 4 * spare) {
    Flush();
    cache_.Compact();
    dirty_ages_ = {};
  }
}

void DiskRows::WriteBack(std::vector<uint32_t> slots) {
  std::erase_if(slots, [this](uint32_t slot) { return !cache_.LineOf(slot).dirty; });
  std::ranges::sort(slots, {}, [this](uint32_t slot) { return KeyOfId(cache_.LineOf(slot).id); });
  for (const uint32_t slot : slots) {
    RowCache::Line& line = cache_.LineOf(slot);
    stored_.Encode(slab().At(slot), line.touched, value_);
    batch_.Put(*stored_.range, KeyOfId(line.id), value_);
    line.dirty = false;
    line.on_disk = true;
  }
  dirty_ -= slots.size();
  for (const uint32_t slot : slots) Log(cache_.LineOf(slot).id, kRowWritten);
  if (!stored_ages_) return;
  for (const uint32_t slot : slots) {
    dirty_ages_.Remove(slot);
    stored_ages_->Add({cache_.LineOf(slot).touched, cache_.LineOf(slot).id});
  }
}

void DiskRows::Flush() {
  FinishReads();
  if (dirty_ > 0) WriteBack(cache_.DirtySlots());
  batch_.Commit();
}

void DiskRows::Reshape(size_t kept_bytes, size_t row_bytes) {
  slab().Reshape(kept_bytes, row_bytes);
  stored_.kept_bytes = kept_bytes;
  stored_.row_bytes = row_bytes;
  ++stored_.reshapes;
  capacity_ = 0;
  batch_.Commit();
  log_.reset();
}

void DiskRows::Clear(size_t row_bytes) {
  reads_.clear();
  batch_.Commit();
  stored_ = {std::make_shared<Disk::Range>(disk_), row_bytes, limits_.any()};
  size_ = dirty_ = capacity_ = 0;
  cache_ = RowCache(row_bytes);
  absent_ = {};
  dirty_ages_ = {};
  if (limits_.any()) stored_ages_.emplace(disk_, batch_);
  log_.reset();
}

bool DiskRows::Insert(uint64_t id, uint64_t touched, const std::byte* row) {
  stored_.Encode(row, touched, value_);
  batch_.Put(*stored_.range, KeyOfId(id), value_);
  if (stored_ages_) stored_ages_->Add({touched, id});
  ++size_;
  return true;
}

void DiskRows::ForEach(Visit visit) { Scan(std::nullopt, SIZE_MAX, visit); }

void DiskRows::Scan(std::optional<int64_t> after, size_t limit, Visit visit) {
  Flush();
  std::vector<std::byte> row(stored_.row_bytes);
  disk_->Walk(*stored_.range, nullptr, after ? std::optional(KeyOfId(*after)) : std::nullopt,
              [&](const DiskKey& key, std::string_view value) {
                stored_.Decode(value, row.data());
                visit(IdOfKey(key), row.data());
                return --limit > 0;
              });
}

std::optional<uint64_t> DiskRows::CountChanges() const {
  return log_ ? std::optional(logged_ + dirty_) : std::nullopt;
}

std::unique_ptr<RowSource> DiskRows::Cut(Cutting purpose) {
  // A delta needs the flush to be logged whole, and a whole image does not need it logged at all.
  std::shared_ptr<Disk::Range> log = log_;
  if (purpose == Cutting::kWholeCheckpoint) log_.reset();
  if (purpose == Cutting::kDeltaCheckpoint) logged_ = 0;
  Flush();
  if (purpose != Cutting::kReplica) {
    log_ = std::make_shared<Disk::Range>(disk_);
    logged_ = 0;
  }
  if (purpose == Cutting::kDeltaCheckpoint) return DeltaDiskImage(disk_, stored_, std::move(log));
  return WholeDiskImage(disk_, stored_, size_);
}

}  // namespace kvtrain
