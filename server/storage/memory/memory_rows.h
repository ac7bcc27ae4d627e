#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "server/storage/memory/memory_budget.h"
#include "server/storage/memory/row_map.h"
#include "server/storage/memory/slab_image.h"
#include "server/storage/memory/slot_set.h"

namespace kvtrain {

// A RowMap with all of its rows in memory. The budget must outlive it.
class MemoryRows final : public RowMap {
 public:
  MemoryRows(size_t row_bytes, RowLimits limits, const MemoryBudget& budget);

  size_t size() const override { return shared_->slab.size(); }
  uint64_t BytesWith(size_t more, size_t row_bytes) const override;
  RowSlab& slab() override { return shared_->slab; }

  void Change(Ids ids, std::span<uint32_t> slots, uint64_t step) override;
  void Remove(Ids ids) override;
  void Trim(uint64_t step) override;

  void Reshape(size_t kept_bytes, size_t row_bytes) override;
  void Clear(size_t row_bytes) override;
  bool Insert(uint64_t id, uint64_t touched, const std::byte* row) override;

  void ForEach(Visit visit) override;
  void Scan(std::optional<int64_t> after, size_t limit, Visit visit) override;

  std::optional<uint64_t> CountChanges() const override;
  std::unique_ptr<RowSource> Cut(Cutting purpose) override;

 private:
  // What has happened since the last image for a checkpoint.
  struct Changes {
    SlotSet changed;
    uint64_t count = 0;
    // That image has none of these rows, so their removal needs no record.
    SlotSet added;
    std::vector<int64_t> dropped;
  };

  // Locks the slab, once its images have room to preserve rows.
  std::unique_lock<std::mutex> LockForChange();
  // The caller of these two holds the lock.
  void RemoveRow(uint64_t id);
  void ChargeImages();
  // Fills the window with the lowest ids above `after`: at least `count`, if there are as many.
  void MoveWindow(std::optional<int64_t> after, size_t count);

  const RowLimits limits_;
  const MemoryBudget& budget_;
  std::shared_ptr<SharedSlab> shared_;
  std::optional<Changes> changes_;
  // The next ids of a scan, so that a scan passes over the index only a few times.
  std::optional<int64_t> window_after_;
  std::vector<int64_t> window_;
};

}  // namespace kvtrain
