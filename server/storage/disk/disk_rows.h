#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "server/storage/disk/row_cache.h"
#include "server/storage/disk/row_reads.h"
#include "server/storage/disk/stored_ages.h"
#include "server/storage/memory/row_map.h"

namespace kvtrain {

// A RowMap on a disk, behind a write-back cache that takes a share of the disk's pool.
class DiskRows final : public RowMap {
 public:
  DiskRows(std::shared_ptr<Disk> disk, size_t row_bytes, RowLimits limits);

  size_t size() const override { return size_; }
  uint64_t BytesWith(size_t /*more*/, size_t /*row_bytes*/) const override { return 0; }
  RowSlab& slab() override { return cache_.slab(); }

  void Fetch(std::span<const std::byte> ids) override;
  void StartFetch(std::span<const std::byte> ids, const std::function<void()>& on_done) override;
  bool IsFetching() const override;

  void Change(Ids ids, std::span<uint32_t> slots, uint64_t step) override;
  void Remove(Ids ids) override;
  void Purge(int64_t first, int64_t last) override;
  void Trim(uint64_t step) override;

  void Reshape(size_t kept_bytes, size_t row_bytes) override;
  void Clear(size_t row_bytes) override;
  bool Insert(uint64_t id, uint64_t touched, const std::byte* row) override;

  void ForEach(Visit visit) override;
  void Scan(std::optional<int64_t> after, size_t limit, Visit visit) override;

  std::optional<uint64_t> CountChanges() const override;
  std::unique_ptr<RowSource> Cut(Cutting purpose) override;

 private:
  // Starts to read those of the ids that may have rows and are not cached.
  void StartReads(std::span<const std::byte> ids, const std::function<void()>& on_done,
                  bool are_used);
  // Waits for the reads, and caches their rows. It precedes every change, so none of them is stale.
  void FinishReads();
  void RemoveCached(uint32_t slot);
  void RemoveStored(uint64_t id, uint64_t touched);
  void DropBeyondLimits(uint64_t step);
  void ShrinkCache();
  // Writes those of the rows that are dirty.
  void WriteBack(std::vector<uint32_t> slots);
  // Leaves the disk with every row as it is now.
  void Flush();
  void Log(uint64_t id, std::string_view change);

  const std::shared_ptr<Disk> disk_;
  const RowLimits limits_;
  CachePool::Share share_;
  // The rows that the share allowed when it was last asked, and the uses since.
  size_t capacity_ = 0;
  size_t uses_since_asked_ = 0;

  StoredRows stored_;
  size_t size_ = 0;
  Disk::Batch batch_;
  std::string value_;
  RowCache cache_;
  size_t dirty_ = 0;
  // Ids that recent reads have found no rows for, since their first push is likely to follow.
  absl::flat_hash_set<uint64_t> absent_;
  size_t latest_fetch_ = 0;
  std::deque<RowReads> reads_;

  // For a table that drops rows: the ages of the dirty rows, and those of all the others.
  Recency dirty_ages_;
  std::optional<StoredAges> stored_ages_;

  // The ids that have been written or dropped since the last image for a checkpoint, and how often.
  std::shared_ptr<Disk::Range> log_;
  uint64_t logged_ = 0;
};

}  // namespace kvtrain
